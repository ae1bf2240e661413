/* What gpudoze sets out to achieve, judged by the records of this run. */
#pragma once

/* Reports every target, and returns how many were missed. */
unsigned targets_judge(void);
