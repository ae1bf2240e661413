/* The lender's side of loan.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether a process that has borrowed from us is still there. Needs the lock. */
bool lend_outstanding(void);

bool lend_is_own(uint64_t lender);

/* In a forked child. */
void lend_forsake(void);
