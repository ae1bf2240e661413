#include "analysis/report/holders.h"

#include "analysis/report/figures.h"

struct account {
    const struct subject *holder;
    size_t place;
    json_t *gpus;
    const struct fleet_gpu *last_gpu;
    double allocated, memory; /* GPU-seconds, and bytes on one GPU */
    struct mean busy;         /* of the time for which it was there */
    struct mean waits[GAUGE_ASLEEP - GAUGE_ON_CPU + 1];
    double there; /* GPU-seconds, undivided */
    double snapshot_busy;
};

/* A holder in a cell, in seconds. */
struct stay {
    uint32_t slot;
    size_t account;
    double there, busy;
};

static int by_slot(const void *a, const void *b)
{
    const struct stay *x = a, *y = b;
    return (x->slot > y->slot) - (x->slot < y->slot);
}

static int by_time(const void *a, const void *b)
{
    const struct account *x = a, *y = b;
    if (x->allocated != y->allocated)
        return x->allocated < y->allocated ? 1 : -1;
    return (x->place > y->place) - (x->place < y->place);
}

static size_t account_find(struct buffer *accounts, json_t *places, const struct subject *holder)
{
    AUTO(buffer_free) struct buffer key = {0};
    buffer_printf(&key, "%s\n%s\n%s", holder->user ? holder->user : "", holder->team ? holder->team : "",
                  subject_name(holder));
    const json_t *known = json_object_get(places, buffer_string(&key));
    if (known)
        return (size_t)json_integer_value(known);
    size_t place = BUFFER_COUNT(accounts, struct account);
    json_object_set_new_nocheck(places, buffer_string(&key), json_integer((json_int_t)place));
    *BUFFER_PUSH(accounts, struct account) =
        (struct account){.holder = holder, .place = place, .gpus = json_array(), .memory = NAN, .snapshot_busy = NAN};
    return place;
}

static void account_note(struct account *account, const struct fleet_gpu *gpu, const struct subject *holder)
{
    if (account->last_gpu != gpu)
        json_array_append_new(account->gpus, name_json(gpu->label));
    account->last_gpu = gpu;
    account->memory = fmax(account->memory, gauge_peak(holder, GAUGE_MEMORY));
    if (!gpu->watch)
        account->snapshot_busy = fmax(account->snapshot_busy, subject_mean(holder, GAUGE_BUSY));
    for (size_t i = 0; i < COUNT(account->waits); i++) {
        struct cell all = gauge_sum(holder, GAUGE_ON_CPU + i, ALL_TIME);
        mean_add(&account->waits[i], cell_mean(all), all.seen);
    }
}

static void stays_add(struct buffer *stays, const struct subject *holder, size_t account)
{
    const struct track *presence = holder_presence(holder);
    for (size_t i = 0; presence && i < BUFFER_COUNT(&presence->cells, struct cell); i++) {
        struct cell cell = BUFFER_ITEMS(&presence->cells, struct cell)[i];
        struct cell busy = gauge_sum(holder, GAUGE_BUSY, cell.slot, cell.slot + 1);
        double there = holder_seconds(holder, cell.slot, cell.slot + 1);
        if (there > 0)
            *BUFFER_PUSH(stays, struct stay) = (struct stay){cell.slot, account, there, busy.seen > 0 ? busy.sum : NAN};
    }
}

/* Without a reading of its own, a holder's busy time is known only while it is alone. */
static void cell_divide(const struct fleet *fleet, const struct fleet_gpu *gpu, const struct stay *stays, size_t count,
                        struct account *accounts)
{
    struct cell whole = fleet_busy(gpu, stays->slot, stays->slot + 1);
    double there = 0, busy = 0, longest = 0;
    bool alone = true;
    for (size_t i = 0; i < count; i++) {
        there += stays[i].there;
        busy = known_sum(busy, stays[i].busy);
        longest = fmax(longest, stays[i].there);
        alone &= stays[i].account == stays->account;
    }
    double room = whole.seen > 0 ? whole.seen : alone ? longest : clock_seconds(fleet->usage->width);
    double fit = fmin(1, room / there), busy_fit = fmin(1, (whole.seen > 0 ? whole.sum : room) / busy);
    for (size_t i = 0; i < count; i++) {
        double part = stays[i].there * fit, worked = stays[i].busy * busy_fit;
        if (isnan(worked) && whole.seen > 0 && (alone || fit > 0.99))
            worked = fmin(part, whole.sum * stays[i].there / there);
        accounts[stays[i].account].there += stays[i].there * gpu->weight;
        accounts[stays[i].account].allocated += part * gpu->weight;
        mean_add(&accounts[stays[i].account].busy, worked / stays[i].there, stays[i].there * gpu->weight);
    }
}

static json_t *account_json(const struct account *account, double rate)
{
    double allocated = account->allocated > 0 ? account->allocated : NAN;
    bool known = account->there > 0 && account->busy.weight >= account->there / 2;
    json_t *json = json_pack(
        "{s:o, s:o, s:o, s:b, s:o, s:o, s:o, s:o, s:o, s:o}", "name", name_json(subject_name(account->holder)), //
        "team", name_json(account->holder->team),                                                               //
        "user", name_json(account->holder->user),                                                               //
        "managed", account->holder->managed,                                                                    //
        "gpus", account->gpus,                                                                                  //
        "gpu_hours", hours_json(allocated),                                                                     //
        "busy_gpu_hours", hours_json(known ? account->busy.sum : NAN),                                          //
        "busy_pct", percent_json(known ? fmin(1, mean_value(account->busy)) : account->snapshot_busy),          //
        "memory_peak", whole_json(account->memory),                                                             //
        "cost", cost_json(allocated, rate));
    for (size_t i = 0; i < COUNT(account->waits); i++) {
        char key[32];
        snprintf(key, sizeof key, "%s_pct", gauge_facts[GAUGE_ON_CPU + i].name);
        json_object_set_new(json, key, percent_json(mean_value(account->waits[i])));
    }
    return json;
}

json_t *holders_json(const struct fleet *fleet, double rate)
{
    AUTO(buffer_free) struct buffer accounts = {0};
    AUTO(buffer_free) struct buffer stays = {0};
    json_auto_t *places = json_object();
    for (const struct fleet_gpu *gpu = fleet->gpus; gpu < fleet->gpus + fleet->count + fleet->strays; gpu++) {
        stays.size = 0;
        LISTED_EACH (holder, &gpu->holders) {
            size_t account = account_find(&accounts, places, holder);
            account_note(BUFFER_ITEMS(&accounts, struct account) + account, gpu, holder);
            stays_add(&stays, holder, account);
        }
        struct stay *all = BUFFER_ITEMS(&stays, struct stay);
        size_t count = BUFFER_COUNT(&stays, struct stay);
        if (count && BUFFER_COUNT(&gpu->holders, const struct subject *) > 1)
            qsort(all, count, sizeof *all, by_slot);
        for (size_t first = 0, end = 0; first < count; first = end) {
            while (end < count && all[end].slot == all[first].slot)
                end++;
            cell_divide(fleet, gpu, all + first, end - first, BUFFER_ITEMS(&accounts, struct account));
        }
    }
    json_t *list = json_array();
    if (accounts.size)
        qsort(accounts.bytes, BUFFER_COUNT(&accounts, struct account), sizeof(struct account), by_time);
    for (size_t i = 0; i < BUFFER_COUNT(&accounts, struct account); i++)
        json_array_append_new(list, account_json(BUFFER_ITEMS(&accounts, struct account) + i, rate));
    return list;
}
