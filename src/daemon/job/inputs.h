/* While a job with inputs is at rest, a keeper looks at them for it (keeper/inputs.h). It leaves with the daemon. */
#pragma once

#include "daemon/job/job.h"

/* Starts or ends its watcher. */
void inputs_tend(struct user_job *job);

/* Has the watcher, if there is one, look now. `questions` falls to 0 when it has. */
void inputs_ask(struct user_job *job);
