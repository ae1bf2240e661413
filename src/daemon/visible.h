/* Tells a process that is about to initialise CUDA which GPUs its workload is on. */
#pragma once

#include "daemon/workload.h"
#include "wire/visible.h"

/* Entry by entry, so that a child which was given one of the workload's GPUs gets the one that has taken its place. */
void visible_update(struct workload *workload, struct visibility *visibility);
