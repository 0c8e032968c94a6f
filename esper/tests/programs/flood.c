#include <fcntl.h>
#include <stdint.h>

void esp_write(const void *, uint64_t);

static char bytes[1000000];

int main(void) {
  fcntl(1, F_SETFL, O_NONBLOCK);
  esp_write(bytes, sizeof bytes);
  return 0;
}
