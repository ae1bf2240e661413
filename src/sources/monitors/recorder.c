#include "sources/monitors/recorder.h"

#include "sources/monitors/fields.h"
#include "usage/feed.h"

#include <errno.h>

#define MOST_DEVICES 1024

/* So many processes are told apart at once. After them one must last a minute, and twice as long with each step. */
#define FREE_HOLDERS 2000
#define HOLDERS_STEP 500

/* A display server sits on every GPU of a machine, and holds none of them. */
#define DESKTOP_MEMORY (512.0 * MIB)

#define HOLDER_GAUGES (GAUGE_MEMORY + 1)
#define OTHERS UINT32_MAX

/* A process that is on a device, or has just left it. */
struct stay {
    uint32_t pid; /* or OTHERS, for all that have no feed */
    unsigned absent;
    int64_t since;
    struct feed *feed;
    double values[HOLDER_GAUGES];
};

static struct feed *open_feed(const struct recorder *recorder, struct subject *subject, size_t gauges)
{
    const struct source *source = recorder->source;
    struct track *tracks[DEVICE_GAUGES];
    for (size_t i = 0; i < gauges; i++)
        tracks[i] = usage_track(source->usage, subject, (enum gauge)i, 0, "");
    return feed_open(source->usage, source->origin, tracks, gauges, recorder->period);
}

void recorder_close(struct recorder *recorder)
{
    DEVICES_EACH (device, recorder) {
        feed_close(&device->feed);
        BUFFER_EACH (struct stay, stay, &device->stays)
            feed_close(&stay->feed);
        buffer_free(&device->stays);
        buffer_free(&device->processes);
        buffer_free(&device->key);
        free(device);
    }
    buffer_free(&recorder->devices);
}

/* They come in the same order in every round. */
static struct device *find(struct recorder *recorder, const struct device *board, struct span id, struct span uuid)
{
    size_t count = BUFFER_COUNT(&recorder->devices, struct device *);
    for (size_t tries = 0; tries < count; tries++) {
        recorder->next = recorder->next < count ? recorder->next : 0;
        struct device *device = BUFFER_ITEMS(&recorder->devices, struct device *)[recorder->next++];
        struct span key = buffer_span(&device->key);
        if (device->board == board && key.size == id.size + uuid.size &&
            span_same((struct span){key.bytes, id.size}, id) && span_same(span_from(key, id.size), uuid))
            return device;
    }
    return NULL;
}

struct device *recorder_find(struct recorder *recorder, const struct device *board, struct span id)
{
    return find(recorder, board, id, (struct span){0});
}

static struct device *add(struct recorder *recorder, struct subject *subject, struct span id, struct error *err)
{
    if (BUFFER_COUNT(&recorder->devices, struct device *) == MOST_DEVICES) {
        error_set(err, E2BIG, "%s names over %d GPUs; give each machine's log as a file of its own",
                  recorder->source->origin->name, MOST_DEVICES);
        return NULL;
    }
    struct device *device = must_calloc(1, sizeof *device);
    device->subject = subject;
    buffer_add(&device->key, id);
    values_clear(device->values, DEVICE_GAUGES);
    return *BUFFER_PUSH(&recorder->devices, struct device *) = device;
}

struct device *recorder_gpu(struct recorder *recorder, const struct gpu_label *label, struct error *err)
{
    struct span id = label->uuid.size && label->bus.size ? label->bus : label->index.size ? label->index : label->bus;
    struct device *device = find(recorder, NULL, id, label->uuid);
    if (device)
        return device;
    struct subject *subject = source_gpu(recorder->source, label, err);
    if (subject && (device = add(recorder, subject, id, err)))
        buffer_add(&device->key, label->uuid);
    return device;
}

struct device *recorder_instance(struct recorder *recorder, struct device *board, struct span id, struct error *err)
{
    struct device *device = recorder_find(recorder, board, id);
    if (device)
        return device;
    struct subject *subject = usage_subject(recorder->source->usage, SUBJECT_GPU, board->subject, span_of(""), id);
    if (!subject) {
        source_too_many(recorder->source, err);
        return NULL;
    }
    subject->index = subject->id;
    subject->host = board->subject->host;
    if ((device = add(recorder, subject, id, err)))
        device->board = board;
    return device;
}

void device_size(struct device *device, double memory)
{
    if (!(memory > 0 && memory <= gauge_facts[GAUGE_MEMORY].most))
        return;
    device->subject->memory = memory;
    /* Prometheus gives the profile, whose share of the compute is the better one. */
    if (device->board && device->board->subject->memory >= memory && !strchr(device->subject->id, '('))
        device->subject->share = memory / device->board->subject->memory;
}

void device_limits(struct device *device, double watts, double megahertz)
{
    if (watts > 0 && watts <= gauge_facts[GAUGE_POWER].most)
        device->subject->power_limit = watts;
    if (megahertz > 0 && megahertz <= gauge_facts[GAUGE_CLOCK].most)
        device->subject->top_clock = megahertz;
}

/* "/usr/bin/python -m x" and "...ystem32\dwm.exe" give python and dwm.exe. */
static struct span program_of(struct span command)
{
    size_t start = 0, end = 0;
    for (; end < command.size && !span_starts(span_from(command, end), " -"); end++)
        if (command.bytes[end] == '/' || command.bytes[end] == '\\')
            start = end + 1;
    return span_is(command, "N/A") ? span_of("") : (struct span){command.bytes + start, end - start};
}

bool process_parse(struct span pid, struct span type, struct span command, struct process *process)
{
    if (!field_whole(pid, &process->pid))
        return false;
    process->graphics = false;
    for (size_t i = 0; i < type.size; i++) {
        char kind = type.bytes[i];
        if (i % 2 ? kind != '+' : kind != 'C' && kind != 'G' && kind != 'M' && kind != 'O')
            return false;
        process->graphics |= kind == 'G';
    }
    struct span name = span_is(command, "-") ? span_of("") : program_of(command);
    size_t size = lesser(name.size, sizeof process->name - 1);
    while (size && size < name.size && (name.bytes[size] & 0xc0) == 0x80)
        size--;
    memcpy(process->name, name.bytes, size);
    process->name[size] = '\0';
    process->busy = process->memory = NAN;
    return true;
}

bool device_list(struct device *device, const struct process *process)
{
    if (BUFFER_COUNT(&device->processes, struct process) == DEVICE_MOST_PROCESSES)
        return false;
    *BUFFER_PUSH(&device->processes, struct process) = *process;
    return true;
}

static void settle_allocation(struct recorder *recorder, struct device *device)
{
    double *values = device->values;
    bool in_use = values[GAUGE_MEMORY] > subject_empty_memory(device->subject) ||
                  values[GAUGE_BUSY] > gauge_facts[GAUGE_BUSY].quiet;
    values[GAUGE_ALLOCATED] = in_use ? 1 : isnan(values[GAUGE_MEMORY]) ? NAN : 0;
    /* Utilisation lags behind a process that has ended, but memory does not. */
    if (values[GAUGE_MEMORY] > subject_empty_memory(device->subject) && !device->processes.size && !recorder->hidden) {
        recorder->hidden = true;
        source_note(recorder->source, "At times it lists no process on a GPU whose memory is in use, as happens in a "
                                      "container; that GPU counts as allocated.");
    }
}

static struct stay *find_stay(const struct device *device, uint32_t pid, size_t *next)
{
    size_t count = BUFFER_COUNT(&device->stays, struct stay);
    for (size_t tries = 0; tries < count; tries++) {
        *next = *next < count ? *next : 0;
        struct stay *stay = BUFFER_ITEMS(&device->stays, struct stay) + (*next)++;
        if (stay->pid == pid)
            return stay;
    }
    return NULL;
}

static struct stay *add_stay(struct device *device, uint32_t pid, int64_t time)
{
    struct stay *stay = BUFFER_PUSH(&device->stays, struct stay);
    *stay = (struct stay){.pid = pid, .since = time};
    values_clear(stay->values, HOLDER_GAUGES);
    return stay;
}

static bool has_earned_name(const struct recorder *recorder, const struct stay *stay, int64_t time)
{
    size_t named = greater(recorder->holders, BUFFER_COUNT(&recorder->source->usage->subjects, struct subject *) / 8);
    return named < FREE_HOLDERS || time - stay->since >= MINUTE << lesser((named - FREE_HOLDERS) / HOLDERS_STEP, 25);
}

/* Its feed is told of the rounds before it came, by which to know a gap. */
static int make_holder(struct recorder *recorder, const struct device *device, struct stay *stay, const char *name,
                       struct error *err)
{
    struct usage *usage = recorder->source->usage;
    char id[16] = "others";
    if (stay->pid != OTHERS)
        snprintf(id, sizeof id, "%u", stay->pid);
    struct subject *holder = usage_subject(usage, SUBJECT_HOLDER, device->subject, span_of(""), span_of(id));
    if (!holder)
        return source_too_many(recorder->source, err);
    recorder->holders += !holder->tracks;
    if (!holder->name && *name)
        holder->name = arena_copy(usage->arena, span_of(name));
    stay->feed = open_feed(recorder, holder, HOLDER_GAUGES);
    for (uint64_t i = excess(device->commits, DEVICE_RECENT); i < device->commits; i++)
        feed_add(stay->feed, device->recent[i % DEVICE_RECENT], (double[HOLDER_GAUGES]){NAN, NAN, NAN});
    return 0;
}

static void add_to(double *sum, double value)
{
    *sum = isnan(*sum) ? value : isnan(value) ? *sum : *sum + value;
}

static int add_to_others(struct recorder *recorder, struct device *device, const struct process *process, int64_t time,
                         struct error *err)
{
    struct stay *others = find_stay(device, OTHERS, &(size_t){0});
    if (!others && make_holder(recorder, device, others = add_stay(device, OTHERS, time), "brief processes", err) < 0)
        return -1;
    if (!recorder->pooled)
        source_note(recorder->source, "It has thousands of processes, so the brief ones count as one holder.");
    recorder->pooled = true;
    others->values[GAUGE_ALLOCATED] = 1;
    add_to(&others->values[GAUGE_MEMORY], process->memory);
    add_to(&others->values[GAUGE_BUSY], process->busy <= 1 ? process->busy : NAN);
    others->values[GAUGE_BUSY] = others->values[GAUGE_BUSY] > 1 ? 1 : others->values[GAUGE_BUSY];
    return 0;
}

static int enter_processes(struct recorder *recorder, struct device *device, int64_t time, struct error *err)
{
    size_t next = 0;
    BUFFER_EACH (const struct process, process, &device->processes) {
        struct stay *stay = find_stay(device, process->pid, &next);
        if (!stay && process->graphics && !(process->memory >= DESKTOP_MEMORY) &&
            !(process->busy > gauge_facts[GAUGE_BUSY].quiet))
            continue;
        stay = stay ? stay : add_stay(device, process->pid, time);
        if (!stay->feed && has_earned_name(recorder, stay, time) &&
            make_holder(recorder, device, stay, process->name, err) < 0)
            return -1;
        device->values[GAUGE_ALLOCATED] = stay->values[GAUGE_ALLOCATED] = 1;
        stay->values[GAUGE_BUSY] = process->busy;
        stay->values[GAUGE_MEMORY] = process->memory;
        if (!stay->feed && add_to_others(recorder, device, process, time, err) < 0)
            return -1;
    }
    return 0;
}

static void commit_stays(struct device *device, int64_t time)
{
    struct stay *stays = BUFFER_ITEMS(&device->stays, struct stay);
    size_t kept = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&device->stays, struct stay); i++) {
        struct stay *stay = &stays[i];
        stay->absent = isnan(stay->values[GAUGE_ALLOCATED]) ? stay->absent + 1 : 0;
        if (stay->feed)
            feed_add(stay->feed, time, stay->values);
        values_clear(stay->values, HOLDER_GAUGES);
        if (stay->absent > (stay->feed ? DEVICE_RECENT : 0))
            feed_close(&stay->feed);
        else
            stays[kept++] = *stay;
    }
    device->stays.size = kept * sizeof *stays;
}

int recorder_commit(struct recorder *recorder, struct device *device, int64_t time, struct error *err)
{
    if (enter_processes(recorder, device, time, err) < 0)
        return -1;
    if (!device->feed)
        device->feed = open_feed(recorder, device->subject, DEVICE_GAUGES);
    feed_add(device->feed, time, device->values);
    commit_stays(device, time);
    device->recent[device->commits++ % DEVICE_RECENT] = time;
    device->processes.size = 0;
    values_clear(device->values, DEVICE_GAUGES);
    return 0;
}

int recorder_split(struct recorder *recorder, struct device *board, struct span id, double used, double total,
                   struct error *err)
{
    struct device *instance = recorder_instance(recorder, board, id, err);
    if (!instance)
        return -1;
    board->marks = DEVICE_SPLIT;
    if (instance->round != board->round)
        instance->values[GAUGE_MEMORY] = used;
    instance->round = board->round;
    device_size(instance, total);
    return 0;
}

int recorder_commit_lists(struct recorder *recorder, uint64_t round, int64_t time, struct error *err)
{
    DEVICES_EACH (device, recorder) {
        if (device->round != round)
            continue;
        if (device->marks != DEVICE_SPLIT)
            settle_allocation(recorder, device);
        if (recorder_commit(recorder, device, time, err) < 0)
            return -1;
    }
    return 0;
}
