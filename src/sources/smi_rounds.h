/* How the rows of nvidia-smi's CSV fall into rounds, of one row for each GPU, where they lack a time or a GPU's id. */
#pragma once

#include "sources/smi_columns.h"

struct smi_rounds {
    size_t size;              /* 1 unless the log shows that it has several GPUs */
    int64_t pause;            /* a longer one between two rows begins a round */
    bool dateless;            /* its times are only times of day */
    struct span useless_time; /* the first, if its times are of no known form, or all rounded to one */
    bool stamped;             /* a line that has only the time comes before each round */
    bool glued; /* a shell has put the time before the first row of each round, and the others lack that cell */
};

/* `head` is what follows the header, if there is one. */
struct smi_rounds smi_rounds_find(struct span head, const struct smi_layout *layout);
