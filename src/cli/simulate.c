#include "cli/simulate.h"

#include <errno.h>

#define DEFAULT_SEED 42

static int read_seed(const char *text, uint64_t *seed, struct error *err)
{
    if (!*text || strlen(text) > 18 || text[strspn(text, "0123456789")])
        return error_set(err, EINVAL, "--seed is '%.40s', but must be a whole number of up to 18 digits", text);
    *seed = strtoull(text, NULL, 10);
    return 0;
}

static int check_kind(const struct invocation *invocation, bool packing, struct error *err)
{
    if (packing == (*invocation->operands != NULL))
        return error_set(err, EINVAL, "give either a trace of requests, as files or folders, or --nodes and --pods");
    /* The flags for requests come first. */
    for (size_t i = 0; packing && strcmp(simulate_command.flags[i].name, "nodes") != 0; i++)
        if (invocation->values[i])
            return error_set(err, EINVAL, "--%s is for a trace of requests, not for --nodes and --pods",
                             simulate_command.flags[i].name);
    return 0;
}

static int simulate(const struct invocation *invocation)
{
    uint64_t seed = DEFAULT_SEED;
    struct error err;
    if (flag(invocation, "seed") && read_seed(flag(invocation, "seed"), &seed, &err) < 0)
        return complain(EXIT_USAGE, &err);
    bool packing = flag(invocation, "nodes") || flag(invocation, "pods") || flag(invocation, "moves");
    if (check_kind(invocation, packing, &err) < 0)
        return complain(EXIT_USAGE, &err);
    return packing ? simulate_packing(invocation, seed) : simulate_requests(invocation, seed);
}

const struct subcommand simulate_command = {
    .name = "simulate",
    .operands = "[FILE|FOLDER...]",
    .summary = "Replays a trace through the real policy",
    .flags =
        {
            {"gpus", "N", "replay on this many GPUs (default: the fewest that meet --slo)"},
            {"slo", "OBJECTIVE", "how soon wakes must end (default: " DEFAULT_SLO ")"},
            {"rate", "PRICE", "of one GPU for an hour (default: unknown)"},
            {"memory", "SIZE", "what each service needs (default: a whole card)"},
            {"card", "SIZE", "the memory of each GPU (default: " DEFAULT_CARD ")"},
            {"request", "TIME", "how long a request takes, unless the log says (default: " DEFAULT_REQUEST ")"},
            {"wake", "TIME", "how long a wake takes once there is room (default: " DEFAULT_WAKE ")"},
            {"evict", "TIME", "how long saving or parking a service takes (default: " DEFAULT_EVICT ")"},
            {"release", "TIME", "how much longer releasing it takes (default: " DEFAULT_RELEASE ")"},
            {"keep-warm", "TIME", "the timer to compare with (default: " DEFAULT_KEEP_WARM ")"},
            {"cold-start", "TIME", "how long a start takes under that timer (default: " DEFAULT_COLD_START ")"},
            {"nodes", "CSV", "a cluster's nodes, to pack --pods onto"},
            {"pods", "CSV", "the pods to pack"},
            {"moves", NULL, "move placed pods to admit one that fits nowhere"},
            {"seed", "N", "decides all that is random (default: 42)"},
            JSON_FLAG,
        },
    .run = simulate,
};
