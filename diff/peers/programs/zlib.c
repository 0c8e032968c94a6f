#include "driver.h"
#include "zlib.h"

static size_t pack(uint8_t *to, size_t room, const uint8_t *from, size_t size, int level) {
    uLongf length = room;
    CHECK(compress2(to, &length, from, size, level) == Z_OK);
    return length;
}

static size_t unpack(uint8_t *to, size_t room, const uint8_t *from, size_t size, int level) {
    uLongf length = room;
    CHECK(uncompress(to, &length, from, size) == Z_OK);
    return length;
}

static void work(unsigned scale) {
    round_trips(scale, pack, unpack, (int[]){1, 6});
}
