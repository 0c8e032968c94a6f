#include "driver.h"
#include "erfa.h"

/* C libraries round their sines differently, so only the leading digits are printed. */
static void print_sum(const char *name, double sum) {
    print_number(name, (uint64_t)(fabs(sum) * 1e4));
}

/* For each step of the scale, takes a date and finds the planets and the places of 100 stars. */
static void work(unsigned scale) {
    double sky = 0, planets = 0;
    for (unsigned night = 0; night < scale; night++) {
        double day = 58000.5 + night * 0.37, origins, motion[2][3];
        eraASTROM site;
        CHECK(eraApco13(2400000.5, day, 0.15, -0.53, -1.23, 2738, 2e-7, 1e-6, 731, 12.8, 0.59, 0.55,
                        &site, &origins) >= 0);
        for (int star = 0; star < 100; star++) {
            double ascension = random_below(6283) * 1e-3, declination = random_below(3000) * 1e-3 - 1.5;
            double azimuth, zenith, hour;
            eraAtciq(ascension, declination, 1e-5, 5e-6, 0.1, 55, &site, &ascension, &declination);
            eraAtioq(ascension, declination, &site, &azimuth, &zenith, &hour, &declination, &ascension);
            eraAticq(ascension, declination, &site, &ascension, &declination);
            sky += zenith + declination;
        }
        for (int planet = 1; planet <= 8; planet++) {
            CHECK(eraPlan94(2400000.5, day, planet, motion) == 0);
            planets += eraPm(motion[0]);
        }
    }
    print_sum("sky", sky);
    print_sum("planets", planets);
}
