/* What the rest of the daemon asks of the services. */
#pragma once

#include "daemon/service/service.h"

/* Makes the services those of the configuration, leaving alone what has not changed. */
void services_configure(const struct config *config);

/* Takes over the replicas that an earlier daemon has left. */
void services_adopt(void);

/* Starts, stops, freezes and thaws replicas, and tells the policy of their requests. Returns when to call it again. */
int64_t services_tend(void);

/* Opens and closes replicas to requests, as the policy has just decided. */
void services_admit(void);

/* A resume by hand counts as use, or the replica might be frozen or stopped at once. */
void services_note_resume(struct workload *workload);

/* Before it is asked whether the workload is over. */
void services_catch_up(struct workload *workload);

/* Before the workload is destroyed. */
void services_note_end(struct workload *workload);

/* For each of the policy's actions on a replica. Returns whether that has dealt with it. */
bool services_note_action(struct replica *replica, const struct action *action);

/* Whether the policy may have it stopped. */
bool services_may_stop(const struct replica *replica);

void service_halt(struct service *service, bool force);

/* With `force`, kills those that are on their way out. */
void services_retire_all(bool force);

/* Answers the requests that still wait as the daemon leaves. */
void services_turn_away(void);

/* Whether any has a replica. */
bool services_running(void);
