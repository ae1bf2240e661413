/* Offers pods to the packer one by one, and counts what comes of it. Nothing departs, and nothing is offered twice. */
#pragma once

#include "analysis/arrivals.h"

/* Amounts of GPU are in the units of `capacity`. */
struct packing {
    uint64_t allocated;
    uint64_t allocated_at_full; /* when the pods that had arrived asked for all the GPUs */
    uint64_t in_pieces, whole;  /* what is left, on GPUs that are in use and on those that are not */
    size_t placed, moves;
};

void packing_run(const struct arrivals *arrivals, enum pack_rule rule, bool moves, struct packing *out);

/* How many of the listed pods would fit no node even if it were empty. */
size_t packing_misfits(const struct cluster *cluster);
