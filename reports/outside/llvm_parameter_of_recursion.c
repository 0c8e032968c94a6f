/* Prints 13, 13 and 10. With clang 22 at -O1 or above it prints 10 three times. */
#include <stdint.h>
#include <stdio.h>

unsigned char bytes[4] = {10, 11, 12, 13};
volatile long three = 3;

static int walk(long levels, unsigned char *here, unsigned char *next, long step) {
  if (levels) printf("%d\n", walk(levels - 1, next, (unsigned char *)((uintptr_t)bytes + step), step));
  return *here;
}

int main(void) {
  long count = three;
  walk(count, bytes, bytes, count);
}
