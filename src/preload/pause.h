/* Shutting the gate and letting the GPU finish. For the agent's thread, with the lock. */
#pragma once

#include "wire/agent.h"

/*
 * On success the process is drained, and the gate is closed if `force`, or else armed. On failure the gate is open and
 * `reason` says why.
 */
enum outcome pause_process(bool force, int64_t timeout, char reason[static REASON_SIZE]);
