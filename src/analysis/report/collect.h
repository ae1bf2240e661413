/* What the inputs lack, and the command that collects it. */
#pragma once

#include "analysis/report/fleet.h"

/* Takes `why` and `gpus`. */
void collect_add(json_t *report, const char *topic, json_t *why, const char *command, json_t *gpus);

/* To a report that has its findings. */
void collect_lacks(json_t *report, const struct fleet *fleet);
