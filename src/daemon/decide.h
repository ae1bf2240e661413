/* Once for each turn of the loop: tells the policy what has happened, and carries out what it decides. */
#pragma once

void decide_start(void);

/* node_changed() for a timer, after which the loop would otherwise sleep. */
void decide_soon(void);
