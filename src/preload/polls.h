/*
 * Questions that programs ask all the time. The driver may block any call while it has the process, which would wake a
 * released workload, so then these are answered from what the driver said before.
 */
#pragma once

/* Asks the driver everything that we may have to answer for it. */
void polls_remember(void);
