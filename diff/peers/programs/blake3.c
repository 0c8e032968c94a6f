#include "blake3.h"
#include "driver.h"

/* Hashes 32 KiB for each step of the scale. Each hash becomes part of the next input. */
static void work(unsigned scale) {
    enum { SIZE = 32768 };
    uint8_t *text = make_text(SIZE);
    for (unsigned round = 0; round < scale; round++) {
        blake3_hasher hasher;
        blake3_hasher_init(&hasher);
        blake3_hasher_update(&hasher, text, SIZE);
        blake3_hasher_finalize(&hasher, text, BLAKE3_OUT_LEN);
    }
    print_number("digest", mix(0, text, BLAKE3_OUT_LEN));
}
