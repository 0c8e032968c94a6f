#include "bzlib.h"
#include "driver.h"

void bz_internal_error(int code) {
    exit(1);
}

static size_t pack(uint8_t *to, size_t room, const uint8_t *from, size_t size, int level) {
    unsigned length = room;
    CHECK(BZ2_bzBuffToBuffCompress((char *)to, &length, (char *)from, size, level, 0, 0) == BZ_OK);
    return length;
}

static size_t unpack(uint8_t *to, size_t room, const uint8_t *from, size_t size, int level) {
    unsigned length = room;
    CHECK(BZ2_bzBuffToBuffDecompress((char *)to, &length, (char *)from, size, 0, 0) == BZ_OK);
    return length;
}

static void work(unsigned scale) {
    round_trips(scale, pack, unpack, (int[]){1, 3});
}
