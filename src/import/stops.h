/* Models that never ran together may have one container name, or one stop command. Here they all stay alive. */
#pragma once

#include "import/draft.h"

/*
 * Gives each container a name of its own where it is plain how, takes its restarts from the engine, and notes what
 * would still stop another's server.
 */
void stops_separate(struct draft *draft);
