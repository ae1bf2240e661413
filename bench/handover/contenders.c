#include "contenders.h"

#include "base/units.h"
#include "product.h"

#include <string.h>
#include <sys/mman.h>

#define WORKLOAD "subject"

const char *const contender_names[CONTENDERS] = {
    "parked-idle", "parked-now", "released-idle", "released-now", "driver", "copier", "cold",
};

struct trial {
    const struct method *method;
    enum kind kind;
    uint64_t size;    /* 0 for an empty context */
    uint64_t written; /* the part that is not zero */
    struct child subject;
    pid_t daemon;
    int model_file;
};

/* Out is from the decision until the card is free. In is from the request until the program's next call returns. */
struct cycle {
    double out, in;
    uint64_t bytes_out, bytes_in;
    json_t *phases;
};

struct method {
    int (*prepare)(struct trial *trial, struct error *err);
    int (*cycle)(struct trial *trial, struct cycle *cycle, struct error *err);
    const char *state; /* that gpudoze suspends to */
    bool idles;        /* until gpudoze has saved it, before the clock starts */
    bool forgets;      /* whatever the program has written since its start */
};

static void phase(struct cycle *cycle, const char *name, double seconds)
{
    json_object_set_new(cycle->phases, name, json_real(seconds));
}

static void phases_from(struct cycle *cycle, const struct child *child, const char *first, const char *second)
{
    phase(cycle, first, child_number(child, first));
    phase(cycle, second, child_number(child, second));
}

static int state_build(struct trial *trial, struct error *err)
{
    if (child_ask(&trial->subject, "build", state_json(trial->kind, trial->size, 0), err) < 0)
        return -1;
    trial->written = json_count(trial->subject.reply, "written");
    return 0;
}

/* Waits for the answer to a "call", which ends the way in. */
static int call_await(struct trial *trial, int64_t began, struct cycle *cycle, struct error *err)
{
    if (child_hear(&trial->subject, err) < 0)
        return -1;
    cycle->in = clock_seconds(child_ended(&trial->subject) - began);
    return 0;
}

static int gpudoze_prepare(struct trial *trial, struct error *err)
{
    if (product_start(&trial->daemon, err) < 0 || product_run(&trial->subject, WORKLOAD, trial->method->idles, err) < 0)
        return -1;
    return state_build(trial, err);
}

static void daemon_phases(struct cycle *cycle, const json_t *reply, const char *direction)
{
    const char *name;
    json_t *seconds;
    json_object_foreach (json_object_get(reply, "phases"), name, seconds) {
        char label[32];
        snprintf(label, sizeof label, "%s_%s", direction, name);
        phase(cycle, label, json_number_value(seconds));
    }
}

static int gpudoze_cycle(struct trial *trial, struct cycle *cycle, struct error *err)
{
    if (trial->method->idles) {
        if (product_await_saved(WORKLOAD, err) < 0)
            return -1;
        phase(cycle, "idle_until_saved", clock_seconds(clock_now() - child_ended(&trial->subject)));
    }
    json_auto_t *suspended = NULL, *resumed = NULL;
    int64_t began = clock_now();
    if (product_move(WORKLOAD, trial->method->state, &suspended, err) < 0)
        return -1;
    cycle->out = clock_seconds(clock_now() - began);

    began = clock_now();
    child_tell(&trial->subject, "call", NULL);
    if (product_move(WORKLOAD, NULL, &resumed, err) < 0 || call_await(trial, began, cycle, err) < 0)
        return -1;
    cycle->bytes_out = json_count(suspended, "bytes_copied");
    cycle->bytes_in = json_count(resumed, "bytes_copied");
    daemon_phases(cycle, suspended, "out");
    daemon_phases(cycle, resumed, "in");
    return 0;
}

static int plain_prepare(struct trial *trial, struct error *err)
{
    if (child_open(&trial->subject, NULL, NULL, err) < 0)
        return -1;
    return trial->size ? state_build(trial, err) : 0;
}

static int driver_prepare(struct trial *trial, struct error *err)
{
    /* A helper ends at its first failure. */
    if (child_ask(&bench.helper, "start", NULL, err) < 0) {
        child_stop(&bench.helper);
        if (child_start(&bench.helper, NULL, NULL, err) < 0)
            return -1;
    }
    return plain_prepare(trial, err);
}

static int driver_cycle(struct trial *trial, struct cycle *cycle, struct error *err)
{
    struct child *helper = &bench.helper;
    if (child_ask(helper, "checkpoint", json_pack("{si}", "pid", trial->subject.pid), err) < 0)
        return -1;
    cycle->out = child_seconds(helper);
    cycle->bytes_out = cycle->bytes_in = trial->size;
    phases_from(cycle, helper, "lock", "checkpoint");

    int64_t began = clock_now();
    if (child_ask(helper, "restore", json_pack("{si}", "pid", trial->subject.pid), err) < 0)
        return -1;
    phases_from(cycle, helper, "restore", "unlock");
    child_tell(&trial->subject, "call", NULL);
    return call_await(trial, began, cycle, err);
}

static int copier_prepare(struct trial *trial, struct error *err)
{
    if (plain_prepare(trial, err) < 0)
        return -1;
    return child_ask(&trial->subject, "pin", json_pack("{sI}", "size", (json_int_t)trial->size), err);
}

static int copier_cycle(struct trial *trial, struct cycle *cycle, struct error *err)
{
    struct child *subject = &trial->subject;
    if (child_ask(subject, "copy-out", NULL, err) < 0)
        return -1;
    cycle->out = child_seconds(subject);
    if (child_ask(subject, "wipe", NULL, err) < 0 || child_ask(subject, "copy-in", NULL, err) < 0)
        return -1;
    cycle->in = child_seconds(subject);
    cycle->bytes_out = cycle->bytes_in = trial->size;
    return 0;
}

static json_t *model_json(const struct trial *trial)
{
    json_t *model = state_json(trial->kind, trial->size, 0);
    json_object_set_new(model, "path", json_sprintf("/proc/%d/fd/%d", getpid(), trial->model_file));
    return model;
}

static int cold_prepare(struct trial *trial, struct error *err)
{
    /* Such a file is all page cache, and needs no disk as large as the card. */
    trial->model_file = memfd_create("model", MFD_CLOEXEC);
    if (trial->model_file < 0)
        return error_errno(err, "cannot make the model's file");
    return plain_prepare(trial, err) < 0 ? -1 : child_ask(&trial->subject, "store", model_json(trial), err);
}

static int cold_cycle(struct trial *trial, struct cycle *cycle, struct error *err)
{
    struct child *subject = &trial->subject;
    int64_t began = clock_now();
    child_stop(subject);
    cycle->out = clock_seconds(clock_now() - began);

    began = clock_now();
    if (child_start(subject, NULL, NULL, err) < 0)
        return -1;
    phase(cycle, "process", clock_seconds(child_ended(subject) - began));
    if (child_ask(subject, "open", NULL, err) < 0)
        return -1;
    phase(cycle, "context", child_seconds(subject));
    if (child_ask(subject, "load", model_json(trial), err) < 0)
        return -1;
    phases_from(cycle, subject, "allocate", "load");
    cycle->bytes_in = trial->written;
    child_tell(subject, "call", NULL);
    return call_await(trial, began, cycle, err);
}

static const struct method methods[CONTENDERS] = {
    [PARKED_IDLE] = {gpudoze_prepare, gpudoze_cycle, .state = "parked", .idles = true},
    [PARKED_NOW] = {gpudoze_prepare, gpudoze_cycle, .state = "parked"},
    [RELEASED_IDLE] = {gpudoze_prepare, gpudoze_cycle, .state = "released", .idles = true},
    [RELEASED_NOW] = {gpudoze_prepare, gpudoze_cycle, .state = "released"},
    [DRIVER] = {.prepare = driver_prepare, .cycle = driver_cycle},
    [COPIER] = {.prepare = copier_prepare, .cycle = copier_cycle},
    [COLD] = {cold_prepare, cold_cycle, .forgets = true},
};

static void trial_end(struct trial *trial)
{
    child_stop(&trial->subject);
    product_stop(&trial->daemon);
    fd_close(&trial->model_file);
}

/* Works, hands over, checks every byte, and adds the cycle to `cycles`. */
static int trial_cycle(struct trial *trial, json_t *cycles, struct error *err)
{
    json_auto_t *phases = json_object();
    struct cycle cycle = {.phases = phases};
    if ((!trial->method->forgets && child_ask(&trial->subject, "work", NULL, err) < 0) ||
        trial->method->cycle(trial, &cycle, err) < 0 || child_ask(&trial->subject, "check", NULL, err) < 0)
        return -1;
    json_array_append_new(cycles, json_pack("{sf sf sf sI sI sO}", "out", cycle.out, "in", cycle.in, "seconds",
                                            cycle.out + cycle.in, "bytes_out", (json_int_t)cycle.bytes_out, "bytes_in",
                                            (json_int_t)cycle.bytes_in, "phases", phases));
    return 0;
}

static int empty_cycles(json_t *cycles, struct error *err)
{
    AUTO(trial_end) struct trial trial = {.method = &methods[DRIVER], .model_file = -1};
    int result = driver_prepare(&trial, err);
    while (result == 0 && json_array_size(cycles) < bench.cycles)
        result = trial_cycle(&trial, cycles, err);
    return result;
}

void empty_checkpoint_measure(void)
{
    struct error err;
    json_auto_t *cycles = json_array();
    if (empty_cycles(cycles, &err) < 0) {
        report_failure("the checkpoint of an empty context", &err);
        return;
    }
    json_t *cycle = cycles_summary(cycles, true);
    report("empty-checkpoint", cycle, "  the driver's checkpoint of an empty context: %s out, %s in",
           seconds_text(json_figure(cycle, "out")), seconds_text(json_figure(cycle, "in")));
}

#define ROW "  %-14s %-7s %9s %9s %9s %10s %10s%s"

static void cycle_report(const struct trial *trial, json_t *cycle)
{
    const char *name = contender_names[trial->method - methods], *key;
    char phases[300] = "";
    json_t *seconds;
    json_object_foreach (json_object_get(cycle, "phases"), key, seconds)
        snprintf(strchr(phases, '\0'), sizeof phases - strlen(phases), "%s%s %s", *phases ? ", " : "  ", key,
                 seconds_text(json_number_value(seconds)));
    json_t *record = json_pack("{ss ss sI sI}", "contender", name, "kind", kind_names[trial->kind], "size",
                               (json_int_t)trial->size, "written", (json_int_t)trial->written);
    json_object_update_new(record, cycle);
    report("cycle", record, ROW, name, json_text(record, "cycle"), seconds_text(json_figure(record, "out")),
           seconds_text(json_figure(record, "in")), seconds_text(json_figure(record, "seconds")),
           size_text(json_count(record, "bytes_out")), size_text(json_count(record, "bytes_in")), phases);
}

static int contender_measure(enum contender contender, enum kind kind, uint64_t size, struct error *err)
{
    AUTO(trial_end) struct trial trial = {.method = &methods[contender], .kind = kind, .size = size, .model_file = -1};
    json_auto_t *cycles = json_array();
    if (trial.method->prepare(&trial, err) < 0 || trial_cycle(&trial, cycles, err) < 0)
        return -1;
    cycle_report(&trial, cycles_summary(cycles, false));
    while (json_array_size(cycles) < bench.cycles)
        if (trial_cycle(&trial, cycles, err) < 0)
            return -1;
    cycle_report(&trial, cycles_summary(cycles, true));
    return 0;
}

void contenders_measure(unsigned chosen, enum kind kind, uint64_t size)
{
    report_heading("%s of %s; at the link's speed, %s out and %s in", size_text(size), kind_names[kind],
                   seconds_text((double)size / bench.link_out), seconds_text((double)size / bench.link_in));
    if (!bench.json)
        printf(ROW "\n", "contender", "cycle", "out", "in", "both", "bytes out", "bytes in", "  phases");
    for (enum contender contender = 0; contender < CONTENDERS && !bench.interrupted; contender++) {
        struct error err;
        if (chosen & 1u << contender && contender_measure(contender, kind, size, &err) < 0) {
            error_wrap(&err, "%s of %s", size_text(size), kind_names[kind]);
            report_failure(contender_names[contender], &err);
        }
    }
}
