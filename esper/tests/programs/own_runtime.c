/* All that the flavour `none` asks of a program. */
#include <stdint.h>
#include <stdlib.h>

void *esp_rt_alloc(uint64_t size) { return malloc(size); }
void esp_rt_free(void *block) { free(block); }
void esp_rt_abort(const char *message) { abort(); }
