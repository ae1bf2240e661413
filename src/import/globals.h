/* The keys outside `models`. */
#pragma once

#include "import/draft.h"

int globals_read(struct draft *draft, const struct item *root);

/* Once the models' names are known. */
void globals_preload(struct draft *draft);
