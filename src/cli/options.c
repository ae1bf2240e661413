#include "cli/options.h"

#include "base/units.h"
#include "policy/policy.h"

#include <errno.h>

static int read_spec(const struct invocation *invocation, struct spec *spec, struct error *err)
{
    const char *name = flag(invocation, "name"), *idle = flag(invocation, "idle"), *memory = flag(invocation, "memory");
    spec->id = spec_new_id();
    if (name && !spec_name_valid(name))
        return error_set(err, EINVAL,
                         "--name: '%.70s' is not a name: use up to 63 letters, digits, '.', '_' and '-', "
                         "not digits alone and no '-' first",
                         name);
    if (name)
        snprintf(spec->name, sizeof spec->name, "%s", name);
    else if (flag(invocation, NAME_AFTER))
        spec_name_from(flag(invocation, NAME_AFTER), spec->name);
    else if (invocation->operands[0])
        spec_name_from(invocation->operands[0], spec->name);
    if (idle && duration_parse(idle, &spec->idle, err) < 0)
        return error_wrap(err, "--idle");
    if (memory && size_parse(memory, &spec->memory, err) < 0)
        return error_wrap(err, "--memory");
    if (memory && spec->memory < 2 * MIB)
        return error_set(err, EINVAL, "--memory: '%.40s' is too small: use 2M or more, such as 20G", memory);
    return 0;
}

static int read_gpus(const char *text, unsigned *gpus, struct error *err)
{
    char *end;
    unsigned long count = strtoul(text, &end, 10);
    if (strcasecmp(text, "all") != 0 && (*end || count < 1 || count > POLICY_MAX_GPUS))
        return error_set(err, EINVAL,
                         "--gpus: '%.40s' is not a number of GPUs: use 1 to %d, or all; to say which, set "
                         "CUDA_VISIBLE_DEVICES",
                         text, POLICY_MAX_GPUS);
    *gpus = (unsigned)count;
    return 0;
}

int options_read(const struct invocation *invocation, struct spec *spec, struct terms *terms, struct error *err)
{
    const char *gpus = flag(invocation, "gpus"), *priority = flag(invocation, "priority"),
               *team = flag(invocation, "team");
    if (read_spec(invocation, spec, err) < 0 || (gpus && read_gpus(gpus, &terms->gpus, err) < 0))
        return -1;
    if (priority && priority_parse(priority, &terms->priority, err) < 0)
        return error_wrap(err, "--priority");
    if (team && !spec_name_valid(team))
        return error_set(err, EINVAL, "--team: '%.70s' is not the name of a team", team);
    if (team)
        snprintf(terms->team, sizeof terms->team, "%s", team);
    terms->exclusive = flag(invocation, "exclusive");
    if (terms->exclusive && !gpus)
        terms->gpus = 1;
    return 0;
}

void options_repeat(const struct invocation *invocation, struct arena *arena, struct words *words)
{
    static const struct flag flags[] = {WORKLOAD_FLAGS("", "", "")};
    for (size_t i = 0; i < COUNT(flags); i++) {
        const char *value = flag(invocation, flags[i].name);
        if (!value)
            continue;
        AUTO(buffer_free) struct buffer word = {0};
        buffer_printf(&word, "--%s%s%s", flags[i].name, flags[i].value ? "=" : "", value);
        words_add(words, arena, buffer_span(&word));
    }
}
