/* Separate units from separate threads, and the allocator from all at once. */
#include "check.h"
#include <pthread.h>

enum { THREADS = 4, ALLOCATIONS = 100000, KEPT = 64 };

static void own_number(EsperValue *args, uint32_t argc, EsperValue *rets, uint32_t retc, void *number) {
  (void)args, (void)argc, (void)retc;
  CHECK(esper_exec_alloc(8));
  rets[0].as_i32 = *(int32_t *)number;
}

static void compile_and_run(int32_t *number) {
  const char *text = "func extern $number() -> i32\n"
                     "func $main() -> i32 {\nentry:\n  %n = call $number\n  ret %n\n}";
  EsperUnit *unit = esper_parse_string(text, strlen(text), "thread.esp");
  EsperConfig config = {.backend = ESP_BACKEND_OBJ, .opt_level = 2};
  EsperBinding binding = {"number", own_number, number};
  EsperExecConfig exec = {.bindings = &binding, .binding_count = 1};
  CHECK(esper_optimize(unit, &config) && esper_exec_with(unit, "main", &exec) == *number);
  EsperBuffer object = esper_codegen_buffer(unit, &config);
  CHECK(object.size > 0);
  esper_buffer_free(&object);
  esper_unit_free(unit);
}

static void *work(void *number) {
  int32_t *blocks[KEPT] = {0}, mark = *(int32_t *)number;
  for (int i = 0; i < 50; i++) compile_and_run(number);
  for (int i = 0; i < ALLOCATIONS + KEPT; i++) {
    int32_t **block = &blocks[i % KEPT];
    CHECK(!*block || **block == mark);
    esp_free(*block);
    if (i < ALLOCATIONS) *(*block = esp_halloc(4 + i % 50)) = mark;
  }
  return NULL;
}

void test_threads(void) {
  pthread_t threads[THREADS];
  int32_t numbers[THREADS];
  uint64_t before, allocs, frees;
  esp_alloc_stats(&before, NULL, NULL);
  for (int i = 0; i < THREADS; i++) {
    numbers[i] = 10 + i;
    CHECK(pthread_create(&threads[i], NULL, work, &numbers[i]) == 0);
  }
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  esp_alloc_stats(&allocs, &frees, NULL);
  CHECK(allocs == before + THREADS * ALLOCATIONS && frees == allocs);
}
