/* The runtime and the means to run each function from the initial globals. */
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef float f32;
typedef double f64;

const char esp_rt_abi_v1;
void *esp_halloc(size_t size) {
    void *block = malloc(size);
    if (!block) raise(SIGILL);
    return block;
}
void esp_free(void *block) { free(block); }
void esp_print_i64(long number) { printf("%ld\n", number); }
void esp_write(const void *bytes, size_t length) { fwrite(bytes, 1, length, stdout); }

static sigjmp_buf trapped;
static void on_trap(int signal) { siglongjmp(trapped, signal); }
static void show(const void *value, size_t size) {
    uint64_t bits = 0;
    memcpy(&bits, value, size);
    printf(" %lx", bits);
}

#define ARG(type, number) (union { uint64_t bits; type value; }){number}.value
#define SHOW(value) show(&value, sizeof value);

extern char __data_start[], _end[];

static int run_all(void (*const *run)(void)) {
    size_t size = _end - __data_start;
    setvbuf(stdout, NULL, _IOLBF, 0);
    char *initial = memcpy(malloc(size), __data_start, size);
    signal(SIGILL, on_trap);
    signal(SIGTRAP, on_trap);
    for (; *run; run++) {
        memcpy(__data_start, initial, size);
        if (sigsetjmp(trapped, 1)) printf("=trap");
        else (*run)();
        printf("\n\f");
    }
    return 0;
}
