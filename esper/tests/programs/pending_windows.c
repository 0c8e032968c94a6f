#include <windows.h>

void **esp_pending(void);

static void *seen = &seen;

static DWORD peek(void *unused) { return seen = *esp_pending(), 0; }

int main(void) {
  *esp_pending() = &seen;
  WaitForSingleObject(CreateThread(0, 0, peek, 0, 0, 0), INFINITE);
  return seen != 0 || *esp_pending() != &seen;
}
