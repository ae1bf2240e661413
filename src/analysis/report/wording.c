#include "analysis/report/wording.h"

#include "analysis/report/figures.h"
#include "base/units.h"
#include "base/words.h"

enum unit { UNIT_SHARE, UNIT_BYTES, UNIT_SECONDS, UNIT_PLAIN };

static const struct {
    const char *name;
    enum unit unit;
} figure_facts[FIGURE_COUNT] = {
    [FIGURE_THRESHOLD] = {"threshold_pct", UNIT_SHARE},
    [FIGURE_BUSY] = {"busy_pct", UNIT_SHARE},
    [FIGURE_ENGINE] = {"engine_pct", UNIT_SHARE},
    [FIGURE_SM] = {"sm_pct", UNIT_SHARE},
    [FIGURE_TENSOR] = {"tensor_pct", UNIT_SHARE},
    [FIGURE_BANDWIDTH] = {"bandwidth_pct", UNIT_SHARE},
    [FIGURE_MEMORY] = {"memory_peak", UNIT_BYTES},
    [FIGURE_MEMORY_TOTAL] = {"memory_total", UNIT_BYTES},
    [FIGURE_POWER] = {"watts", UNIT_PLAIN},
    [FIGURE_POWER_LIMIT] = {"watts_limit", UNIT_PLAIN},
    [FIGURE_CLOCK] = {"mhz", UNIT_PLAIN},
    [FIGURE_TOP_CLOCK] = {"mhz_top", UNIT_PLAIN},
    [FIGURE_TEMPERATURE] = {"celsius", UNIT_PLAIN},
    [FIGURE_SLOWED] = {"slowed_pct", UNIT_SHARE},
    [FIGURE_PAUSE] = {"spell_seconds", UNIT_SECONDS},
    [FIGURE_WAIT] = {"wait_pct", UNIT_SHARE},
    [FIGURE_KERNEL] = {"launch_seconds", UNIT_SECONDS},
    [FIGURE_QUEUED] = {"queued", UNIT_PLAIN},
    [FIGURE_RUNNING] = {"running", UNIT_PLAIN},
    [FIGURE_CACHE] = {"cache_pct", UNIT_SHARE},
    [FIGURE_REQUEST_RATE] = {"requests_per_second", UNIT_PLAIN},
    [FIGURE_LATENCY] = {"latency_seconds", UNIT_SECONDS},
    [FIGURE_OBJECTIVE] = {"objective_seconds", UNIT_SECONDS},
};

static void number_write(struct buffer *out, double number)
{
    buffer_printf(out, number >= 9.95 || number < 0.001 ? "%.0f" : "%.2g", number);
}

/* As people say it: 40 s, 12 min, 3.5 h. */
static void seconds_write(struct buffer *out, double seconds)
{
    static const struct {
        double below, size;
        const char *name;
    } units[] = {{1e-3, 1e-6, "us"}, {1, 1e-3, "ms"},        {120, 1, "s"},
                 {5400, 60, "min"},  {72 * 3600, 3600, "h"}, {INFINITY, 86400, "days"}};
    size_t i = 0;
    while (i + 1 < COUNT(units) && seconds >= units[i].below)
        i++;
    number_write(out, seconds / units[i].size);
    buffer_printf(out, " %s", units[i].name);
}

static bool figure_write(struct buffer *out, enum unit unit, double value)
{
    if (!isfinite(value))
        return false;
    if (unit == UNIT_BYTES)
        buffer_text(out, size_text((uint64_t)value));
    else if (unit == UNIT_SECONDS)
        seconds_write(out, value);
    else if (unit == UNIT_SHARE)
        buffer_printf(out, value > 0.0005 && value < 0.0095 ? "%.1f%%" : "%.0f%%", 100 * value);
    else
        number_write(out, value);
    return true;
}

/* A process's id is its PID, which the ledger puts between its user and its command. */
static bool pid_write(struct buffer *out, const struct subject *holder)
{
    struct span id = span_of(holder->id);
    if (holder->user && span_starts(id, holder->user))
        span_take(&id, '/');
    struct span pid = span_take(&id, ' ');
    buffer_add(out, pid);
    return pid.size && strspn(pid.bytes, "0123456789") == pid.size;
}

/* For commands. Each is known only for the kind of holder or GPU that it suits. */
static const char *name_find(struct span name, const struct claim *claim, const struct subject *holder)
{
    bool managed = holder && holder->managed, is_pod = holder && !managed && holder->team && !holder->user;
    if (span_is(name, "index"))
        return claim->gpu ? subject_board(claim->gpu->subject)->index : NULL;
    if (span_is(name, "log"))
        return claim->log;
    if (span_is(name, "workload"))
        return managed ? subject_name(holder) : NULL;
    if (span_is(name, "pod"))
        return is_pod ? subject_name(holder) : NULL;
    if (span_is(name, "namespace"))
        return is_pod ? holder->team : NULL;
    if (span_is(name, "command"))
        return managed ? NULL : "COMMAND";
    /* A key of the configuration. */
    return span_is(name, "service") && claim->holder && !strpbrk(subject_name(claim->holder), ": \n#'")
               ? subject_name(claim->holder)
               : "NAME";
}

static bool name_write(struct buffer *out, struct span name, const struct claim *claim)
{
    if (span_is(name, "time"))
        return figure_write(out, UNIT_SECONDS, claim->seconds);
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        if (span_is(name, figure_facts[i].name))
            return figure_write(out, figure_facts[i].unit, claim->figures[i]);
    const struct subject *holder = claim->holder && claim->holder->kind == SUBJECT_HOLDER ? claim->holder : NULL;
    if (span_is(name, "pid"))
        return holder && !holder->managed && pid_write(out, holder);
    const char *word = name_find(name, claim, holder);
    if (word)
        word_quote(out, word);
    return word;
}

json_t *wording_json(const char *text, const struct claim *claim)
{
    AUTO(buffer_free) struct buffer out = {0};
    size_t clause = 0;
    bool known = true;
    for (const char *at = text; at && *at; at++) {
        if (*at == '\1') {
            clause = out.size;
            known = true;
        } else if (*at == '\2') {
            out.size = known ? out.size : clause;
        } else if (at[0] == '$' && at[1] == '{' && at[2] >= 'a') {
            size_t length = strcspn(at + 2, "}");
            known &= name_write(&out, (struct span){at + 2, length}, claim);
            at += length + 2;
        } else {
            *buffer_extend(&out, 1) = *at;
        }
    }
    out.size -= out.size && out.bytes[out.size - 1] == '\n';
    return out.size ? text_json(buffer_span(&out)) : json_null();
}

json_t *claim_figures_json(const struct claim *claim)
{
    json_t *json = json_object();
    for (size_t i = 0; i < FIGURE_COUNT; i++) {
        double value = claim->figures[i];
        enum unit unit = figure_facts[i].unit;
        if (isfinite(value))
            json_object_set_new(json, figure_facts[i].name,
                                unit == UNIT_BYTES   ? whole_json(value)
                                : unit == UNIT_SHARE ? figure_json(100 * value, 2)
                                                     : figure_json(value, value < 1 ? 6 : 2));
    }
    return json;
}
