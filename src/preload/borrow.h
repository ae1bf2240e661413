/* The borrower's side of loan.h. These need the lock, and let go of it while they wait for a lender. */
#pragma once

#include "nvidia/cuda.h"

#include <stdbool.h>

/* Unmaps what is borrowed within the workload. The process must be closed and drained. */
void borrow_return_all(void);

/* Maps it all again. False if some of it cannot be had yet. */
bool borrow_again(void);

/* Opens what is borrowed to the devices that have been given peer access. */
void borrow_follow_peers(void);

void borrow_context_ended(CUcontext context);

/* In a forked child. */
void borrow_forsake(void);
