/* The runtime that libesper.a carries. */
#include "check.h"
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

/* Runs `action` in a child that must trap, and returns what it wrote to both streams. */
static const char *dying_words(void (*action)(void)) {
  FILE *captured = tmpfile();
  int status;
  if (fork() == 0) {
    dup2(fileno(captured), 1);
    dup2(fileno(captured), 2);
    action();
    _exit(0);
  }
  wait(&status);
  CHECK(WIFSIGNALED(status) && (WTERMSIG(status) == SIGILL || WTERMSIG(status) == SIGTRAP));
  return contents(captured);
}

static void print_then_trap(void) {
  printf("first ");
  esp_print_i64(INT64_MIN);
  esp_write("last", 4);
  esp_trap();
}

static void exhaust(void) { esp_halloc(UINT64_MAX); }
static void give_up(void) { esp_rt_abort("100% lost"); }

static void tracing(void) {
  char expected[64];
  uint64_t allocs, frees, bytes;
  EsperDiagSink sink = esper_diaglist_sink(&heard);
  esp_rt_set_diags(&sink);
  esp_enable_trace(true);
  void *block = esp_halloc(24);
  sprintf(expected, "halloc 24 bytes -> %p", block);
  CHECK(SAME(heard.items[0].message, expected) && heard.items[0].severity == ESP_DIAG_WARNING);
  HEARD(ESP_D_RT_TRACE);
  CHECK(esp_check_leaks() == 1 && strstr(heard.items[0].message, "1 of 1 allocations"));
  HEARD(ESP_D_RT_TRACE);
  esp_enable_trace(false);
  esp_free(block);
  esp_free(NULL);
  esp_rt_set_diags(NULL);
  esp_alloc_stats(&allocs, &frees, &bytes);
  CHECK(allocs == 1 && frees == 1 && bytes == 24);
}

static void allocator(void) {
  for (uint64_t size = 0; size < 3000000; size += 1 + size / 9) {
    char *first = esp_rt_alloc(size), *second = esp_rt_alloc(size);
    CHECK(first != second && (uintptr_t)first % 16 == 0 && (uintptr_t)second % 16 == 0);
    memset(first, 0xff, size);
    memset(second, 0x55, size);
    CHECK(size == 0 || (first[0] == (char)0xff && first[size - 1] == (char)0xff));
    esp_rt_free(second);
    CHECK(size > 1 << 20 || esp_rt_alloc(size) == second);
    esp_rt_free(first);
  }
  CHECK(!esp_rt_alloc(UINT64_MAX) && !esp_rt_alloc(1ull << 62));
}

void test_runtime(void) {
  tracing();
  allocator();
  CHECK(SAME(dying_words(print_then_trap), "first -9223372036854775808\nlast"));
  CHECK(SAME(dying_words(exhaust), "[esper] rt.out_of_memory: cannot allocate 18446744073709551615 bytes\n"));
  CHECK(SAME(dying_words(give_up), "[esper] rt.abort: 100% lost\n"));

  int64_t before = esp_rt_now_ns();
  CHECK(before > 0 && esp_rt_now_ns() >= before);
  CHECK(esp_bswap16(0x80f1) == 0xf180 && esp_bswap32(0x010203f4) == 0xf4030201);
  CHECK(esp_bswap64(0xf1) == 0xf100000000000000);
  CHECK(esp_bitrev8(0x83) == 0xc1 && esp_bitrev16(0x8003) == 0xc001);
  CHECK(esp_bitrev32(3) == 0xc0000000 && esp_bitrev64(3) == 0xc000000000000000);
}
