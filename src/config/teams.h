/* Teams, and whether a workload's terms can ever be met. */
#pragma once

#include "config/config.h"

reader read_teams;    /* struct config */
reader read_team;     /* char[TEAM_NAME_SIZE] */
reader read_priority; /* int */

/* Its index among the policy's guarantees, or 0 if there is no such team. */
unsigned team_number(const struct config *config, const char *name);

/* Whether the team names this user. */
bool team_has(const struct team *team, uid_t user);

/* Refuses what the machine could never give. With no `cards`, it checks only the team. */
int teams_check_terms(const struct config *config, const struct cards *cards, const struct terms *terms,
                      uint64_t memory, struct error *err);
