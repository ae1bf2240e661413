/* The command line. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum part { PART_KERNELS, PART_CYCLES, PART_SWAP, PARTS };

struct options {
    unsigned parts, kinds, contenders; /* a bit for each */
    uint64_t sizes[16];
    size_t size_count; /* 0 for the defaults, which depend on the card */
    unsigned cycles;
    bool json, help;
};

int options_parse(int argc, char **argv, struct options *options, struct error *err);
void options_explain(void);
