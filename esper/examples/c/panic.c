/* The panic handler of both example languages, for their compiled programs. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void tiny_panic(int32_t code, int64_t line) {
  fprintf(stderr, "panic %d at line %lld\n", (int)code, (long long)line);
  exit(code);
}
