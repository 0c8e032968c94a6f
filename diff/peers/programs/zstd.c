#include "driver.h"
#include "zstd.h"

static size_t pack(uint8_t *to, size_t room, const uint8_t *from, size_t size, int level) {
    size_t length = ZSTD_compress(to, room, from, size, level);
    CHECK(!ZSTD_isError(length));
    return length;
}

static size_t unpack(uint8_t *to, size_t room, const uint8_t *from, size_t size, int level) {
    return ZSTD_decompress(to, room, from, size);
}

static void work(unsigned scale) {
    round_trips(scale, pack, unpack, (int[]){3, 7});
}
