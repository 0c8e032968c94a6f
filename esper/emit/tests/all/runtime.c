/* The least of a runtime that the tests' programs need. */
#include <stdio.h>
#include <stdlib.h>

struct exception { int code; long long data; };

char esp_rt_abi_v1;
static struct exception *pending;

void *esp_halloc(unsigned long long size) { return malloc(size); }
void esp_free(void *memory) { free(memory); }
void esp_print_i64(long long number) { printf("%lld\n", number); }
void esp_write(const char *bytes, long long length) { fwrite(bytes, 1, length, stdout); }

struct exception **esp_pending(void) { return &pending; }
int esp_exception_code(struct exception *e) { return e->code; }
long long esp_exception_data(struct exception *e) { return e->data; }
void esp_catch(struct exception *e) { free(e); }
void esp_uncaught(int code) { exit(code); }

struct exception *esp_exception_new(int code, long long data) {
  struct exception *e = malloc(sizeof *e);
  e->code = code;
  e->data = data;
  return e;
}

/* A C function with several results. */
struct parts { signed char a; double b; short c; };

void split(struct parts *parts, signed char byte, float number) {
  parts->a = byte;
  parts->b = number * 2;
  parts->c = byte * 100;
}
