/* From a model to a service. */
#pragma once

#include "import/draft.h"

int model_read(struct draft *draft, struct model *model);

/* Adds it to the map, unless it must be left out. */
void model_write(struct draft *draft, struct model *model, struct item *services);
