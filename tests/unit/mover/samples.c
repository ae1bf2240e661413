#include "mover/samples.h"

#include <math.h>

/* Drawn from a table, since the tests need tens of millions. */
float gaussian(uint64_t *seed)
{
    static float table[1 << 16];
    for (uint64_t i = 0, bits = 1; !table[COUNT(table) - 1]; i++) {
        double radius = ldexp((double)(random_next(&bits) | 1), -64), angle = ldexp((double)random_next(&bits), -64);
        table[i] = (float)(sqrt(-2 * log(radius)) * cos(2 * M_PI * angle));
    }
    return table[random_next(seed) % COUNT(table)];
}

uint16_t half_from(float value, enum format format)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (format == FORMAT_BF16)
        return bits >> 16;
    uint32_t sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
    if (fabsf(value) >= 0x1p16F)
        return sign | 0x7c00;
    return sign |
           (fabsf(value) < 0x1p-14F ? (uint32_t)(fabsf(value) * 0x1p24F) : (magnitude - ((127 - 15) << 23)) >> 13);
}

void fill_gaussian(uint64_t *seed, uint16_t *chunk, enum format format, float scale)
{
    for (size_t i = 0; i < VALUES; i++)
        chunk[i] = half_from(scale * gaussian(seed), format);
}
