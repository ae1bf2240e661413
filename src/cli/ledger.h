/* This installation's ledger, as far as this user may see it. */
#pragma once

#include "base/error.h"
#include "usage/usage.h"

/* Has the daemon, if one runs, store its latest samples first. Adds an origin. */
int own_ledger_read(struct usage *usage, struct error *err);
