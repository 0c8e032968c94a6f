#include "driver.h"
#include "lz4frame.h"

static size_t pack(uint8_t *to, size_t room, const uint8_t *from, size_t size, int level) {
    LZ4F_preferences_t preferences = {.compressionLevel = level};
    preferences.frameInfo.contentChecksumFlag = LZ4F_contentChecksumEnabled;
    /* Linked blocks are hashed by the word, so they would differ between 32 and 64 bits. */
    preferences.frameInfo.blockMode = LZ4F_blockIndependent;
    size_t length = LZ4F_compressFrame(to, room, from, size, &preferences);
    CHECK(!LZ4F_isError(length));
    return length;
}

static size_t unpack(uint8_t *to, size_t room, const uint8_t *from, size_t size, int level) {
    LZ4F_dctx *context;
    CHECK(!LZ4F_isError(LZ4F_createDecompressionContext(&context, LZ4F_VERSION)));
    CHECK(LZ4F_decompress(context, to, &room, from, &size, NULL) == 0);
    LZ4F_freeDecompressionContext(context);
    return room;
}

static void work(unsigned scale) {
    round_trips(scale, pack, unpack, (int[]){1, 4});
}
