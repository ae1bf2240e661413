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

static int simulate(const struct invocation *invocation)
{
    uint64_t seed = DEFAULT_SEED;
    struct error err;
    if (flag(invocation, "seed") && read_seed(flag(invocation, "seed"), &seed, &err) < 0)
        return complain(EXIT_USAGE, &err);
    return simulate_packing(invocation, seed);
}

const struct subcommand simulate_command = {
    .name = "simulate",
    .summary = "Replays a trace through the real policy",
    .flags =
        {
            {"nodes", "CSV", "a cluster's nodes, to pack --pods onto"},
            {"pods", "CSV", "the pods to pack"},
            {"moves", NULL, "move placed pods to admit one that fits nowhere"},
            {"seed", "N", "decides all that is random (default: 42)"},
            JSON_FLAG,
        },
    .run = simulate,
};
