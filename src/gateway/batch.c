#include "gateway/batch.h"

#include "gateway/merge.h"

/* One for the server to work on, and one for it to find waiting. */
#define BATCHES_IN_FLIGHT 2
#define LARGEST_ANSWER (256 * MIB)

struct batch {
    struct request *whole;
    struct buffer key;
    struct buffer shares; /* struct share; once it is sealed, one whose client has gone has no request */
    size_t inputs, present;
    bool sealed;
    bool overtaken;       /* by a later one that was full */
    struct buffer output; /* the key of the results, since a reload may free the settings */
    struct buffer answer;
};

static struct share *share_at(const struct batch *batch, size_t index)
{
    return BUFFER_ITEMS(&batch->shares, struct share) + index;
}

static size_t share_count(const struct batch *batch)
{
    return BUFFER_COUNT(&batch->shares, struct share);
}

static void batch_destroy(struct batch *batch)
{
    batch->whole->batch = NULL;
    request_destroy(batch->whole);
    buffer_free(&batch->key);
    buffer_free(&batch->shares);
    buffer_free(&batch->answer);
    buffer_free(&batch->output);
    free(batch);
}

/* NULL if its client has gone. */
static struct request *release(struct batch *batch, size_t index)
{
    struct request *request = STEAL(share_at(batch, index)->request);
    if (request)
        request->batch = NULL;
    return request;
}

void batch_leave(struct request *request)
{
    struct batch *batch = request->batch;
    size_t index = 0;
    while (share_at(batch, index)->request != request)
        index++;
    release(batch, index);
    if (!batch->sealed) {
        batch->inputs -= share_at(batch, index)->inputs;
        batch->shares.size -= sizeof(struct share);
        memmove(share_at(batch, index), share_at(batch, index + 1),
                (share_count(batch) - index) * sizeof(struct share));
    }
    if (--batch->present == 0)
        batch_destroy(batch);
}

static size_t first_present(const struct batch *batch)
{
    size_t index = 0;
    while (!share_at(batch, index)->request)
        index++;
    return index;
}

struct request *batch_first(const struct batch *batch)
{
    return share_at(batch, first_present(batch))->request;
}

struct upstream *batch_upstream(const struct batch *batch)
{
    return batch->whole->upstream;
}

void batch_set_stage(struct batch *batch, enum request_stage stage)
{
    for (size_t i = 0; i < share_count(batch); i++)
        if (share_at(batch, i)->request)
            route_set_stage(share_at(batch, i)->request, stage);
}

static void send_singly(struct batch *batch)
{
    for (size_t i = share_count(batch); i--;) {
        struct request *request = release(batch, i);
        if (request)
            route_enqueue(request, true);
    }
}

static void deliver(struct request *request, const struct message *answer, struct span body)
{
    struct message head = *answer;
    head.length = (int64_t)body.size;
    request->sink->take(request, &head, body);
}

static bool divide(struct batch *batch, const struct message *answer)
{
    AUTO(division_free) struct division division = {0};
    AUTO(buffer_free) struct buffer own = {0};
    if (!division_init(&division, buffer_span(&batch->answer), buffer_string(&batch->output), batch->whole,
                       share_at(batch, 0), share_count(batch)))
        return false;
    for (size_t i = 0; i < share_count(batch); i++) {
        own.size = 0;
        division_next(&division, share_at(batch, i), &own);
        struct request *request = release(batch, i);
        if (request)
            deliver(request, answer, buffer_span(&own));
    }
    return true;
}

static void give_to_all(struct batch *batch, const struct message *answer)
{
    for (size_t i = 0; i < share_count(batch); i++) {
        struct request *request = release(batch, i);
        if (request)
            deliver(request, answer, buffer_span(&batch->answer));
    }
}

static void take(struct request *whole, const struct message *answer, struct span body)
{
    struct batch *batch = whole->batch;
    /* One that is cut short here cannot be divided. */
    if (batch->answer.size <= LARGEST_ANSWER)
        buffer_add(&batch->answer, body);
    if (!answer->done)
        return;
    int status = answer->parser.status_code;
    /* These say nothing of the inputs, and sending each again would only add to an overload. */
    if (status == 429 || status > 500)
        give_to_all(batch, answer);
    else if (status / 100 != 2 || !divide(batch, answer))
        send_singly(batch);
    batch_destroy(batch);
}

static void fail(struct request *whole, int status, const char *cause)
{
    struct batch *batch = whole->batch;
    for (size_t i = 0; i < share_count(batch); i++) {
        struct request *request = release(batch, i);
        if (request)
            request->sink->fail(request, status, cause);
    }
    batch_destroy(batch);
}

static struct batch *batch_create(struct route *route, struct span key)
{
    static const struct sink sink = {take, fail, NULL};
    struct batch *batch = must_calloc(1, sizeof *batch);
    buffer_add(&batch->key, key);
    buffer_text(&batch->output, route->settings->batch.output);
    batch->whole = request_create(&sink);
    batch->whole->batch = batch;
    batch->whole->batchable = true;
    route_join(batch->whole, route);
    route_enqueue(batch->whole, false);
    return batch;
}

static struct batch *batch_with_room(const struct route *route, struct span key, size_t inputs)
{
    const struct request *queued;
    TAILQ_FOREACH (queued, &route->queue, link) {
        struct batch *batch = queued->batch;
        if (batch && !batch->sealed && batch->inputs + inputs <= route->settings->batch.max_size &&
            span_same(buffer_span(&batch->key), key))
            return batch;
    }
    return NULL;
}

/* Full batches go at once. If those before them still waited for a lull, a rare kind of request might never go. */
static void overtake(const struct batch *full)
{
    const struct request *queued = TAILQ_FIRST(&full->whole->route->queue);
    for (; queued != full->whole; queued = TAILQ_NEXT(queued, link))
        if (queued->batch)
            queued->batch->overtaken = true;
}

bool batch_offer(struct request *request)
{
    struct route *route = request->route;
    const struct batch_settings *settings = &route->settings->batch;
    AUTO(buffer_free) struct buffer key = {0};
    struct share share;
    if (!settings->max_size || !share_of(request, settings, &share, &key) || share.inputs >= settings->max_size)
        return false;
    struct batch *batch = batch_with_room(route, buffer_span(&key), share.inputs);
    batch = batch ? batch : batch_create(route, buffer_span(&key));
    *BUFFER_PUSH(&batch->shares, struct share) = share;
    batch->inputs += share.inputs;
    batch->present++;
    request->batch = batch;
    request->batchable = true;
    route_set_stage(request, STAGE_WAITING);
    if (batch->inputs == settings->max_size)
        overtake(batch);
    return true;
}

bool batch_ripe(const struct batch *batch, const struct backend *backend)
{
    const struct batch_settings *settings = &backend->route->settings->batch;
    int64_t due = batch->whole->arrived + settings->max_wait;
    if (batch->sealed || batch->inputs >= settings->max_size)
        return true;
    if (clock_now() >= due)
        return batch->overtaken || backend->batches < BATCHES_IN_FLIGHT;
    routes_dispatch_at(due);
    return false;
}

/* Returns its first part, and leaves the others at the head of the queue. */
static struct request *dissolve(struct batch *batch)
{
    struct request *first = release(batch, first_present(batch));
    send_singly(batch);
    batch_destroy(batch);
    return first;
}

struct request *batch_seal(struct batch *batch)
{
    struct route *route = batch->whole->route;
    /* A reload may have lowered the limit. */
    if (batch->inputs > route->settings->batch.max_size)
        return dissolve(batch);
    /* One that is sealed has come back from a backend that never got it. */
    if (!batch->sealed) {
        if (share_count(batch) == 1 || !merge(share_at(batch, 0), share_count(batch), batch->whole))
            return dissolve(batch);
        route->stats.batches++;
        route->stats.batched += share_count(batch);
        batch->sealed = true;
    }
    batch_set_stage(batch, STAGE_SENT);
    return batch->whole;
}
