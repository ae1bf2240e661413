/* Waits for a starting replica to answer, for as long as it is getting anywhere. */
#pragma once

#include "daemon/service/service.h"

#define SYMPTOM_SIZE 200

/* Returns 1 when it is ready, -1 when it never will be, and otherwise 0, with when to ask again. */
int readiness_check(struct replica *replica, int64_t now, int64_t *again, struct error *err);

/* What came of the last probe. */
const char *readiness_symptom(const struct replica *replica, char text[static SYMPTOM_SIZE]);
