/* The lender's side of loan.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether anyone has a handle of ours open, and whether anyone has given one back only for now. Both need the lock. */
bool lend_outstanding(void);
bool lend_awaited(void);

bool lend_is_own(uint64_t lender);

/* In a forked child. */
void lend_forsake(void);
