#include "analysis/plan/demand.h"

#include <errno.h>

void demands_free(struct demands *demands)
{
    json_decref(demands->names);
    arena_drop(&demands->arena);
}

int demands_add(struct demands *demands, const struct demand *demand, struct error *err)
{
    if (!demands->names)
        demands->names = json_object();
    if (json_object_get(demands->names, demand->name))
        return error_set(err, EINVAL, "there are two workloads called %.60s: rename one, or use 'replicas'",
                         demand->name);
    if ((demands->replicas += demand->replicas) > PLAN_MOST_REPLICAS)
        return error_set(err, E2BIG, "a plan can have %d workloads at most, replicas included", PLAN_MOST_REPLICAS);
    if (json_object_set_new(demands->names, demand->name, json_true()) < 0)
        return error_set(err, EINVAL, "a name is not UTF-8: save the file as UTF-8");
    demands->items = arena_grow(demands->arena, demands->items, demands->count, sizeof *demand);
    demands->items[demands->count++] = *demand;
    return 0;
}

int share_parse(const char *text, double *share, struct error *err)
{
    char *end;
    double number = strtod(text, &end);
    struct span unit = span_trim(span_from(span_of(end), span_starts(span_of(end), NO_BREAK_SPACE) ? 2 : 0));
    if (end == text || !(number >= 0 && number <= 100) || (unit.size && !span_is(unit, "%")))
        return error_set(err, EINVAL, "'%.40s' is not a share: use 0%% to 100%%", text);
    *share = unit.size || number > 1 ? number / 100 : number;
    return 0;
}
