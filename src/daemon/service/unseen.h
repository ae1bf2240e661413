/*
 * Replicas that may be using a GPU without our library, as under Compose or `env -i`. Their memory counts as an outside
 * program's, and nothing tells them from those that use no GPU, short of stopping them.
 */
#pragma once

#include "daemon/service/service.h"

/* For as long as outside programs keep a workload waiting: stops, one by one, those that allow it. */
void unseen_give_way(const struct policy_workload *waiter);
