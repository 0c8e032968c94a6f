/* Prints 671088645 15. gcc 12.2 crashes on it at -O2. */
#include <stdio.h>

static unsigned rotate(unsigned a, unsigned count) {
  return a >> (count & 31) | a << (-count & 31);
}

__attribute__((noinline)) void sums(unsigned *out, unsigned a) {
  unsigned triple = (a << 1) + a;
  out[0] = a + rotate(a, a);
  out[1] = triple;
}

int main(void) {
  static volatile unsigned five = 5;
  unsigned out[2];
  sums(out, five);
  printf("%u %u\n", out[0], out[1]);
}
