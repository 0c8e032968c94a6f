#include <stdint.h>

void *esp_halloc(uint64_t), esp_rt_set_arena(void *, uint64_t), esp_write(const void *, uint64_t);

static char arena[1001];

int main(void) {
  esp_rt_set_arena(arena + 1, 1000);
  char *block = esp_halloc(600);
  if (block > arena && block + 600 <= arena + 1001 && (uintptr_t)block % 16 == 0) esp_write("inside\n", 7);
  esp_halloc(600);
  return 0;
}
