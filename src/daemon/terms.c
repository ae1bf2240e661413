#include "daemon/terms.h"

#include "config/teams.h"

static struct {
    uint64_t id;
    uid_t uid;
    struct terms terms;
} ended[POLICY_MAX_WORKLOADS];

int terms_check(struct terms *terms, uint64_t memory, uid_t user, struct error *err)
{
    const struct config *config = &node.config;
    for (size_t i = 0; i < config->team_count && !*terms->team; i++)
        if (team_has(&config->teams[i], user))
            memcpy(terms->team, config->teams[i].name, TEAM_NAME_SIZE);
    unsigned number = team_number(config, terms->team);
    const struct team *team = number ? &config->teams[number - 1] : NULL;
    if (team && team->user_count && !team_has(team, user) && !node_is_owner(user))
        return error_set(err, EPERM, "you are not among the users of team %s", team->name);
    if (team)
        memcpy(terms->team, team->name, TEAM_NAME_SIZE);
    return teams_check_terms(config, &node.cards, terms, memory, err);
}

void terms_apply(struct workload *workload, const struct terms *terms)
{
    struct policy_workload *policy = &workload->policy;
    policy->terms = *terms;
    policy->team = team_number(&node.config, terms->team);
    policy->slice = workload->spec.memory;
}

void terms_refresh(void)
{
    WORKLOADS_EACH (workload)
        workload->policy.team = team_number(&node.config, workload->policy.terms.team);
}

void terms_remember(const struct workload *workload)
{
    static size_t count;
    size_t slot = count++ % COUNT(ended);
    ended[slot].id = workload->spec.id;
    ended[slot].uid = workload->uid;
    ended[slot].terms = workload->policy.terms;
}

void terms_recall(struct workload *workload)
{
    struct terms terms = {0};
    for (size_t i = 0; i < COUNT(ended); i++)
        if (ended[i].id == workload->spec.id && ended[i].uid == workload->uid)
            terms = ended[i].terms;
    terms_apply(workload, &terms);
}

json_t *teams_json(void)
{
    json_t *teams = json_array();
    for (unsigned i = 0; i < node.config.team_count; i++) {
        unsigned using = 0, waiting = 0, guarantee = node.config.teams[i].guarantee;
        WORKLOADS_EACH (workload) {
            const struct policy_workload *policy = &workload->policy;
            if (policy->team != i + 1)
                continue;
            if (policy->wait.cause)
                waiting += policy_weight(&node.policy, policy);
            else if (policy_at_work(&node.policy, policy, clock_now()))
                using += policy_weight(&node.policy, policy);
        }
        json_array_append_new(teams, json_pack("{ss sf sf sf sf}", "name", node.config.teams[i].name, "guarantee",
                                               (double)guarantee / WHOLE_GPU, "using", (double)using / WHOLE_GPU,
                                               "borrowing", (double)excess(using, guarantee) / WHOLE_GPU, "waiting",
                                               (double)waiting / WHOLE_GPU));
    }
    return teams;
}
