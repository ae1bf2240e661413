/* A GPU or a MIG instance is identified by its UUID: indexes differ from process to process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define MAX_CARDS 64

struct gpu_id {
    uint8_t bytes[16];
};

static inline bool gpu_id_equal(const struct gpu_id *a, const struct gpu_id *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* Takes NVML's spelling: "GPU-" or "MIG-", then 32 hexadecimal digits with dashes. */
static inline bool gpu_id_parse(const char *text, struct gpu_id *id)
{
    static const char digits[] = "0123456789abcdef";
    struct gpu_id parsed = {0};
    unsigned count = 0;
    for (text += strcspn(text, "-"); *text; text++) {
        if (*text == '-')
            continue;
        const char *digit = strchr(digits, *text | 0x20);
        if (!digit || count == 32)
            return false;
        parsed.bytes[count / 2] = (uint8_t)(parsed.bytes[count / 2] << 4 | (digit - digits));
        count++;
    }
    if (count == 32)
        *id = parsed;
    return count == 32;
}
