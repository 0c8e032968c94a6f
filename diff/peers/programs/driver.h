/* What the drivers share. Each defines work(), which must print the same on every target. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Takes time in proportion to `scale`, which is 1 unless the program is given an argument. */
static void work(unsigned scale);

int main(int argc, char **argv) {
    work(argc > 1 ? (unsigned)atoi(argv[1]) : 1);
    return 0;
}

static void print(const char *text) {
    if (write(1, text, strlen(text)) < 0) exit(1);
}

/* printf would be a large part of the smaller programs. */
static void print_number(const char *name, uint64_t number) {
    char digits[24], *first = digits + sizeof digits;
    *--first = 0;
    *--first = '\n';
    do *--first = '0' + number % 10; while (number /= 10);
    *--first = ' ';
    print(name);
    print(first);
}

#define CHECK(condition) ((condition) ? (void)0 : (print("failed: " #condition "\n"), exit(1)))

static uint32_t random_below(uint32_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 32) * limit >> 32;
}

static uint64_t mix(uint64_t digest, const void *bytes, size_t size) {
    for (size_t at = 0; at < size; at++) digest = (digest ^ ((const uint8_t *)bytes)[at]) * 1099511628211u;
    return digest;
}

/* Words with a skewed distribution, which compress about as well as prose. */
static uint8_t *make_text(size_t size) {
    uint8_t *text = malloc(size + 16);
    CHECK(text);
    for (size_t at = 0; at < size;) {
        uint32_t word = (random_below(1 + random_below(1 + random_below(4096))) + 1) * 2654435761u;
        for (int letters = 2 + (word >> 29); letters > 0; letters--, word /= 11)
            text[at++] = "etaoinshrdlucmfw"[word & 15];
        text[at++] = random_below(12) ? ' ' : '\n';
    }
    return text;
}

typedef size_t coder(uint8_t *to, size_t room, const uint8_t *from, size_t size, int level);

/* Packs and unpacks 4 KiB for each step of the scale, in pieces of up to 256 KiB. */
static void round_trips(unsigned scale, coder *pack, coder *unpack, const int levels[2]) {
    size_t size = 4096 * (scale < 64 ? scale : 64), total = 0;
    uint8_t *text = make_text(size), *packed = malloc(2 * size), *unpacked = malloc(size);
    uint64_t digest = 0;
    CHECK(packed && unpacked);
    for (unsigned done = 0; done < scale; done += 64) {
        for (int which = 0; which < 2; which++) {
            size_t length = pack(packed, 2 * size, text, size, levels[which]);
            CHECK(unpack(unpacked, size, packed, length, 0) == size);
            CHECK(memcmp(text, unpacked, size) == 0);
            digest = mix(digest, packed, length);
            total += length;
        }
        text[random_below(size)]++;
    }
    print_number("packed", total);
    print_number("digest", digest);
}
