#include "analysis/replay/requests.h"

#include "base/util.h"

/* Of one burst, requests that wait or are in flight are followed in at most so many groups. */
#define MOST_GROUPS 64

#define HORIZON_BURSTS 128

struct group {
    int64_t ends, waited;
    uint64_t count;
};

void requests_init(struct requests *requests, const struct trace_service *service, struct waits *waits)
{
    const struct burst *bursts = BUFFER_ITEMS(&service->bursts, struct burst);
    size_t count = BUFFER_COUNT(&service->bursts, struct burst);
    *requests = (struct requests){.burst = bursts, .end = count ? bursts + count : bursts, .waits = waits};
}

void requests_free(struct requests *requests)
{
    buffer_free(&requests->flight);
}

/* A group waits as long as its first, and ends with its last. */
static void follow(struct requests *requests, uint64_t upto, int64_t opened)
{
    const struct burst *burst = requests->burst;
    for (uint64_t stride = (upto - requests->taken) / MOST_GROUPS + 1; requests->taken < upto;) {
        uint64_t first = requests->taken, count = lesser(stride, upto - first);
        *BUFFER_PUSH(&requests->flight, struct group) =
            (struct group){.ends = later(burst_arrival(burst, first + count - 1), opened) + burst->duration,
                           .waited = later(opened - burst_arrival(burst, first), 0),
                           .count = count};
        requests->taken += count;
    }
}

void requests_admit(struct requests *requests, int64_t opened, int64_t until)
{
    for (; requests_next(requests) <= until; requests->burst++, requests->taken = 0) {
        const struct burst *burst = requests->burst;
        uint64_t arrived = burst_arrived(burst, until);
        if (burst->first < opened)
            follow(requests, greater(requests->taken, burst_arrived(burst, opened)), opened);
        uint64_t ended = excess(burst_arrived(burst, until - burst->duration), requests->taken);
        waits_add(requests->waits, 0, ended);
        requests->taken += ended;
        follow(requests, arrived, opened);
        requests->busy_until =
            later(requests->busy_until, later(burst_arrival(burst, arrived - 1), opened) + burst->duration);
        if (arrived < burst->count)
            break;
    }
}

void requests_retire(struct requests *requests, int64_t now)
{
    struct group *groups = BUFFER_ITEMS(&requests->flight, struct group);
    size_t kept = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&requests->flight, struct group); i++) {
        if (groups[i].ends <= now)
            waits_add(requests->waits, groups[i].waited, groups[i].count);
        else
            groups[kept++] = groups[i];
    }
    requests->flight.size = kept * sizeof *groups;
}

uint64_t requests_delay(struct requests *requests, int64_t pause)
{
    uint64_t count = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&requests->flight, struct group); i++) {
        struct group *group = BUFFER_ITEMS(&requests->flight, struct group) + i;
        group->ends += pause;
        group->waited += pause;
        count += group->count;
    }
    requests->busy_until += count ? pause : 0;
    return count;
}

int64_t requests_horizon(const struct requests *requests)
{
    int64_t horizon = requests->busy_until;
    if (requests_next(requests) > horizon)
        return horizon;
    const struct burst *end = requests->burst + earlier(requests->end - requests->burst, HORIZON_BURSTS);
    for (const struct burst *burst = requests->burst; burst < end && burst->first <= horizon; burst++)
        horizon = later(horizon, burst->last + burst->duration);
    return horizon;
}
