#include "driver.h"
#include "opus.h"

enum { RATE = 48000, FRAME = 480, TONES = 3 };

/* Encodes and decodes 10 ms for each step of the scale, as music and as speech. */
static void work(unsigned scale) {
    static const int applications[] = {OPUS_APPLICATION_AUDIO, OPUS_APPLICATION_VOIP};
    static const int bit_rates[] = {96000, 12000};
    for (int which = 0; which < 2; which++) {
        OpusEncoder *encoder = opus_encoder_create(RATE, 1, applications[which], NULL);
        OpusDecoder *decoder = opus_decoder_create(RATE, 1, NULL);
        CHECK(encoder && decoder);
        CHECK(opus_encoder_ctl(encoder, OPUS_SET_BITRATE(bit_rates[which])) == OPUS_OK);
        CHECK(opus_encoder_ctl(encoder, OPUS_SET_COMPLEXITY(6)) == OPUS_OK);

        float heights[TONES] = {0}, speeds[TONES] = {0.2f, 0.1f, 0.05f}, samples[FRAME];
        uint8_t packet[1000];
        uint64_t digest = 0, total = 0;
        for (unsigned frame = 0; frame < scale; frame++) {
            float pitch = 0.02f + 0.0002f * (frame % 50);
            for (int at = 0; at < FRAME; at++) {
                samples[at] = random_below(100) * 0.0002f;
                for (int tone = 0; tone < TONES; tone++) {
                    heights[tone] += speeds[tone] * pitch * (tone + 1);
                    speeds[tone] -= heights[tone] * pitch * (tone + 1);
                    samples[at] += heights[tone];
                }
            }
            int length = opus_encode_float(encoder, samples, FRAME, packet, sizeof packet);
            CHECK(length > 0);
            CHECK(opus_decode_float(decoder, packet, length, samples, FRAME, 0) == FRAME);
            digest = mix(mix(digest, packet, length), samples, 16);
            total += length;
        }
        print_number("packed", total);
        print_number("digest", digest);
    }
}
