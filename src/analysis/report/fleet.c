#include "analysis/report/fleet.h"

#include <math.h>

/* Lists of numbers, by key. */
static void list_add(json_t *lists, const char *key, size_t number)
{
    if (!json_object_get(lists, key))
        json_object_set_new_nocheck(lists, key, json_array());
    json_array_append_new(json_object_get(lists, key), json_integer((json_int_t)number));
}

static const struct track *longest_track(const struct subject *subject)
{
    const struct track *longest = NULL;
    for (const struct track *track = subject->tracks; track; track = track->next)
        if (track->cells.size > (longest ? longest->cells.size : 0))
            longest = track;
    return longest;
}

static const struct track *busy_track(const struct subject *subject)
{
    const struct track *busy = subject_track(subject, GAUGE_BUSY), *engine = subject_track(subject, GAUGE_ENGINE);
    return !busy || (engine && engine->cells.size > 2 * busy->cells.size) ? engine : busy;
}

static const char *label_make(struct arena *arena, const struct subject *subject, bool with_host)
{
    const struct subject *board = subject_board(subject);
    const char *name = board->index ? board->index : board->id;
    AUTO(buffer_free) struct buffer label = {0};
    if (with_host && board->host)
        buffer_printf(&label, "%s ", board->host);
    buffer_printf(&label, "%s%s", span_starts_like(span_of(name), "GPU") ? "" : "GPU ", name);
    if (subject->parent)
        buffer_printf(&label, " MIG %s", subject->id);
    return arena_copy(arena, buffer_span(&label));
}

static void gpus_find(struct fleet *fleet, json_t *by_host)
{
    json_auto_t *instances = json_object();
    size_t most = 0;
    SUBJECTS_EACH (subject, fleet->usage) {
        most += subject->kind == SUBJECT_GPU;
        if (subject->kind == SUBJECT_GPU && subject->parent)
            list_add(instances, identity(subject->parent), 0);
    }
    fleet->gpus = arena_allocate(fleet->arena, most + 1, sizeof *fleet->gpus);
    SUBJECTS_EACH (subject, fleet->usage) {
        if (subject->kind != SUBJECT_GPU || json_object_get(instances, identity(subject)))
            continue;
        const char *host = subject_board(subject)->host;
        list_add(by_host, host ? host : "", fleet->count);
        struct fleet_gpu *gpu = &fleet->gpus[fleet->count++];
        *gpu = (struct fleet_gpu){.subject = subject, .weight = 1, .busy = busy_track(subject)};
        gpu->watch = gpu->busy && gpu->busy->cells.size ? gpu->busy : longest_track(subject);
        if (subject->share > 0)
            gpu->weight = subject->share;
        else if (subject->parent)
            gpu->weight /= (double)json_array_size(json_object_get(instances, identity(subject->parent)));
    }
    for (size_t i = 0; i < fleet->count; i++)
        fleet->gpus[i].label = label_make(fleet->arena, fleet->gpus[i].subject, json_object_size(by_host) > 1);
}

static struct fleet_gpu *gpu_listed(const struct fleet *fleet, const json_t *list, size_t place)
{
    return &fleet->gpus[json_integer_value(json_array_get(list, place))];
}

static void holders_join(struct fleet *fleet, json_t *by_holder)
{
    json_auto_t *places = json_object();
    for (size_t i = 0; i < fleet->count; i++)
        list_add(places, identity(fleet->gpus[i].subject), i);
    SUBJECTS_EACH (subject, fleet->usage) {
        const json_t *place = json_object_get(places, identity(subject->parent));
        if (subject->kind != SUBJECT_HOLDER || !place)
            continue;
        struct fleet_gpu *gpu = gpu_listed(fleet, place, 0);
        *BUFFER_PUSH(&gpu->holders, const struct subject *) = subject;
        list_add(by_holder, subject_name(subject), (size_t)(gpu - fleet->gpus));
    }
}

static bool is_held_for(const struct fleet_gpu *gpu, const struct subject *server)
{
    LISTED_EACH (holder, &gpu->holders)
        if (strcmp(subject_name(holder), subject_name(server)) == 0 &&
            (!holder->team || !server->team || strcmp(holder->team, server->team) == 0))
            return true;
    return false;
}

static void server_add(struct fleet_gpu *gpu, const struct subject *server)
{
    size_t count = BUFFER_COUNT(&gpu->servers, const struct subject *);
    if (!count || BUFFER_ITEMS(&gpu->servers, const struct subject *)[count - 1] != server)
        *BUFFER_PUSH(&gpu->servers, const struct subject *) = server;
}

/* By the name of its workload; or else to the only GPU; or else, alone on its host, to the GPUs there of no one else.
 */
static void servers_join(struct fleet *fleet, const json_t *by_holder, const json_t *by_host)
{
    json_auto_t *neighbours = json_object();
    SUBJECTS_EACH (server, fleet->usage)
        if (server->kind == SUBJECT_SERVER && server->host)
            list_add(neighbours, server->host, 0);
    SUBJECTS_EACH (server, fleet->usage) {
        if (server->kind != SUBJECT_SERVER)
            continue;
        const json_t *named = json_object_get(by_holder, subject_name(server));
        for (size_t i = 0; i < json_array_size(named); i++)
            if (is_held_for(gpu_listed(fleet, named, i), server))
                server_add(gpu_listed(fleet, named, i), server);
        if (named)
            continue;
        if (fleet->count == 1)
            server_add(fleet->gpus, server);
        if (!server->host || json_array_size(json_object_get(neighbours, server->host)) > 1)
            continue;
        const json_t *near = json_object_get(by_host, server->host);
        for (size_t i = 0; i < json_array_size(near); i++)
            if (json_array_size(near) == 1 || !gpu_listed(fleet, near, i)->holders.size)
                server_add(gpu_listed(fleet, near, i), server);
    }
}

struct fleet *fleet_create(const struct usage *usage)
{
    struct fleet *fleet = must_calloc(1, sizeof *fleet);
    *fleet = (struct fleet){.usage = usage, .arena = arena_create()};
    json_auto_t *by_host = json_object(), *by_holder = json_object();
    gpus_find(fleet, by_host);
    holders_join(fleet, by_holder);
    servers_join(fleet, by_holder, by_host);
    return fleet;
}

void fleet_free(struct fleet **ending)
{
    struct fleet *fleet = STEAL(*ending);
    if (!fleet)
        return;
    for (size_t i = 0; i < fleet->count; i++) {
        buffer_free(&fleet->gpus[i].holders);
        buffer_free(&fleet->gpus[i].servers);
    }
    arena_drop(&fleet->arena);
    free(fleet);
}

double fleet_empty_memory(const struct fleet_gpu *gpu)
{
    return subject_empty_memory(gpu->subject);
}

double fleet_held(const struct fleet_gpu *gpu, const struct cell *watched)
{
    uint32_t slot = watched->slot;
    double share = gauge_mean(gpu->subject, GAUGE_ALLOCATED, slot, slot + 1);
    LISTED_EACH (server, &gpu->servers)
        if (isnan(share) && gauge_sum(server, GAUGE_QUEUED, slot, slot + 1).seen > 0)
            share = 1;
    if (share >= 1)
        return watched->seen;
    /* Memory in use also tells of a holder, whom no label may name. A cell that saw it come or go lies below its peak.
     */
    struct cell memory = gauge_sum(gpu->subject, GAUGE_MEMORY, slot, slot + 1);
    if (memory.seen > 0 && memory.peak <= fleet_empty_memory(gpu))
        share = fmax(share, 0);
    else if (memory.seen > 0)
        share = fmax(share, cell_mean(memory) > 0.9 * memory.peak ? 1 : cell_mean(memory) / memory.peak);
    if (isnan(share))
        return NAN;
    return fmax(share * watched->seen,
                gpu->watch == gpu->busy && watched->peak > STILL_BUSY ? watched->seen - watched->quiet : 0);
}

double gauge_peak(const struct subject *subject, enum gauge gauge)
{
    struct cell all = gauge_sum(subject, gauge, ALL_TIME);
    return all.seen > 0 ? all.peak : subject_mean(subject, gauge);
}

const struct track *holder_presence(const struct subject *holder)
{
    const struct track *allocated = subject_track(holder, GAUGE_ALLOCATED);
    return allocated ? allocated : longest_track(holder);
}

double holder_seconds(const struct subject *holder, uint32_t first, uint32_t end)
{
    const struct track *presence = holder_presence(holder);
    struct cell cell = presence ? track_sum(presence, first, end) : (struct cell){0};
    return presence && presence->gauge == GAUGE_ALLOCATED ? cell.sum : cell.seen;
}

static int text_compare(const char *a, const char *b)
{
    return strcmp(a ? a : "", b ? b : "");
}

int holder_compare(const struct subject *a, const struct subject *b)
{
    int order = text_compare(subject_name(a), subject_name(b));
    order = order ? order : text_compare(a->team, b->team);
    return order ? order : text_compare(a->user, b->user);
}
