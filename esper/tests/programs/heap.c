/* Allocates far more in all than any flavour has at once, and prints the counts. */
#include <stdint.h>

void *esp_halloc(uint64_t), esp_free(void *), esp_print_i64(int64_t);
void esp_alloc_stats(uint64_t *, uint64_t *, uint64_t *);

int main(void) {
  for (int round = 0; round <= 1000; round++) {
    char *empty = esp_halloc(0), *large = esp_halloc(round * 1000 + 1), *small = esp_halloc(17);
    if (empty == large || ((uintptr_t)empty | (uintptr_t)large | (uintptr_t)small) % 16) return 1;
    large[0] = large[round * 1000] = 1;
    small[0] = small[16] = 2;
    if (large[0] != 1 || large[round * 1000] != 1) return 2;
    esp_free(large);
    esp_free(empty);
    esp_free(0);
    esp_free(small);
  }
  uint64_t allocations, frees;
  esp_alloc_stats(&allocations, &frees, 0);
  esp_print_i64(allocations);
  esp_print_i64(frees);
  return 0;
}
