#include <pthread.h>

void **esp_pending(void);

static void *peek(void *unused) { return *esp_pending(); }

int main(void) {
  pthread_t thread;
  void *seen = &seen;
  *esp_pending() = &thread;
  pthread_create(&thread, 0, peek, 0);
  pthread_join(thread, &seen);
  return seen != 0 || *esp_pending() != &thread;
}
