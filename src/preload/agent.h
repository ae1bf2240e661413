/* The thread that watches the program's activity, carries out the daemon's commands, and outlives any one daemon. */
#pragma once

void agent_run(void);

/* In a forked child. */
void agent_forsake(void);
