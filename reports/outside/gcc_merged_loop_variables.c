/* Prints 4 3 7 2 2 2 2 2. With gcc 12.2 at -O2, `c` and `d` become one, and it ends in zeros. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static uint64_t bits(double number) {
  uint64_t result;
  memcpy(&result, &number, sizeof result);
  return result;
}

__attribute__((noinline)) void trade(double x, double y, double z, int trips) {
  double first = x, a = x, b = y, c = x, d = x, e = y, f = y, g = y, h = x;
  do {
    printf("%d ", (int)(bits(c) >> 61) + 2 * (int)(bits(d) >> 61) + 4 * (int)((bits(a) ^ bits(b)) >> 61));
    double old_first = first, old_e = e, old_f = f;
    first = h, a = g, b = old_f, c = old_e, d = y, e = old_f, f = old_first, g = old_f, h = z;
  } while (--trips);
  puts("");
}

int main(void) {
  static volatile double zero = 0, one = 1;
  trade(zero, one, zero, 8);
}
