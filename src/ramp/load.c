#include "ramp/load.h"

#include "base/random.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/resource.h>

#define MOST_IN_FLIGHT 10000
#define SPARE_DESCRIPTORS 256
/* The thread is never woken, but looks for new orders this often. */
#define LONGEST_SLEEP (20 * MILLISECOND)

struct flight {
    struct sending sending;
    struct stream *stream;
    uint64_t slot;
    int64_t due, sent;
    LIST_ENTRY(flight) link;
};

struct stream {
    const struct query *query;
    int64_t origin, due; /* of the first slot, and of the next request */
    uint64_t slot, seed;
    LIST_HEAD(, flight) flying, spare;

    uint64_t first_measured;
    size_t unfinished, answered; /* the latter while the measured slots last, whenever they were asked */
    struct figures figures;
};

struct load {
    pthread_t thread;
    pthread_mutex_t lock; /* over all below; the thread lets go only to sleep */
    bool stopping;
    double rate;
    int64_t timeout, curl_due;
    CURLM *multi;
    int epoll;
    size_t in_flight, most_in_flight, stream_count;
    uint64_t sent;
    struct stream streams[LOAD_MOST_QUERIES];
};

#define STREAMS_EACH(item, load) \
    for (struct stream *item = (load)->streams; (item) < (load)->streams + (load)->stream_count; (item)++)

static int64_t slot_start(const struct load *load, const struct stream *stream, uint64_t slot)
{
    return stream->origin + (int64_t)((double)slot * SECOND / load->rate);
}

static void schedule(const struct load *load, struct stream *stream, uint64_t slot)
{
    stream->slot = slot;
    stream->due = (int64_t)random_in(&stream->seed, (uint64_t)slot_start(load, stream, slot),
                                     (uint64_t)slot_start(load, stream, slot + 1) - 1);
}

static void record(const struct load *load, const struct flight *flight, const char *failure)
{
    struct stream *stream = flight->stream;
    struct figures *figures = &stream->figures;
    int64_t now = clock_now();
    uint64_t index = flight->slot - stream->first_measured;
    stream->answered += !failure && now >= slot_start(load, stream, stream->first_measured) &&
                        now < slot_start(load, stream, stream->first_measured + figures->requests);
    if (flight->slot < stream->first_measured || index >= figures->requests)
        return;
    int64_t first_byte_at = flight->sending.first_byte_at ? flight->sending.first_byte_at : now;
    figures->times[MOMENT_SENT][index] = flight->sent - flight->due;
    figures->times[MOMENT_FIRST_BYTE][index] = failure ? NEVER : first_byte_at - flight->due;
    figures->times[MOMENT_WHOLE][index] = failure ? NEVER : now - flight->due;
    if (failure && !figures->errors++)
        snprintf(figures->failure, FAILURE_SIZE, "%s", failure);
    stream->unfinished--;
}

static void send_next(struct load *load, struct stream *stream)
{
    struct flight next = {.stream = stream, .slot = stream->slot, .due = stream->due, .sent = clock_now()};
    schedule(load, stream, stream->slot + 1);
    if (load->in_flight >= load->most_in_flight) {
        record(load, &next, "not sent, as too many are unanswered");
        return;
    }
    struct flight *flight = LIST_FIRST(&stream->spare);
    if (flight) {
        LIST_REMOVE(flight, link);
        next.sending.easy = flight->sending.easy;
    } else {
        flight = must_calloc(1, sizeof *flight);
    }
    *flight = next;
    LIST_INSERT_HEAD(&stream->flying, flight, link);
    load->in_flight++;
    sending_prepare(&flight->sending, stream->query, ++load->sent, load->timeout);
    curl.multi_add_handle(load->multi, flight->sending.easy);
}

static void land(struct load *load, struct flight *flight)
{
    curl.multi_remove_handle(load->multi, flight->sending.easy);
    LIST_REMOVE(flight, link);
    LIST_INSERT_HEAD(&flight->stream->spare, flight, link);
    load->in_flight--;
}

static void advance(struct load *load, curl_socket_t socket)
{
    int count;
    curl.multi_socket_action(load->multi, socket, 0, &count);
    for (const CURLMsg *message; (message = curl.multi_info_read(load->multi, &count));) {
        char *sending, failure[FAILURE_SIZE];
        curl.easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &sending);
        struct flight *flight = CONTAINER(sending, struct flight, sending);
        record(load, flight, sending_succeeded(&flight->sending, message->data.result, failure) ? NULL : failure);
        land(load, flight);
    }
}

static int on_socket(CURL *easy, curl_socket_t socket, int wanted, void *context, void *unused)
{
    (void)easy;
    (void)unused;
    const struct load *load = context;
    struct epoll_event event = {(wanted & CURL_POLL_IN ? EPOLLIN : 0) | (wanted & CURL_POLL_OUT ? EPOLLOUT : 0),
                                {.fd = socket}};
    if (wanted == CURL_POLL_REMOVE)
        epoll_ctl(load->epoll, EPOLL_CTL_DEL, socket, NULL);
    else if (epoll_ctl(load->epoll, EPOLL_CTL_MOD, socket, &event) < 0)
        epoll_ctl(load->epoll, EPOLL_CTL_ADD, socket, &event);
    return 0;
}

static int on_timer(CURLM *multi, long milliseconds, void *context)
{
    (void)multi;
    ((struct load *)context)->curl_due = milliseconds < 0 ? NEVER : clock_now() + milliseconds * MILLISECOND;
    return 0;
}

/* libuv's timers and epoll's own count milliseconds, and that lateness would be added to every request. */
static void sleep_until_needed(struct load *load)
{
    int64_t now = clock_now(), until = earlier(load->curl_due, now + LONGEST_SLEEP);
    STREAMS_EACH (stream, load)
        until = earlier(until, stream->due);
    struct timespec pause = clock_timespec(later(until - now, 0));
    pthread_mutex_unlock(&load->lock);
    ppoll(&(struct pollfd){load->epoll, POLLIN, 0}, 1, &pause, NULL);
    pthread_mutex_lock(&load->lock);
}

static void *work(void *context)
{
    struct load *load = context;
    pthread_mutex_lock(&load->lock);
    for (; !load->stopping; sleep_until_needed(load)) {
        struct epoll_event events[64];
        for (int i = 0, count = epoll_wait(load->epoll, events, COUNT(events), 0); i < count; i++)
            advance(load, events[i].data.fd);
        /* One at a time, so that while it catches up, answers free their connections. */
        STREAMS_EACH (stream, load)
            if (stream->due <= clock_now())
                send_next(load, stream);
        if (load->curl_due <= clock_now()) {
            load->curl_due = NEVER;
            advance(load, CURL_SOCKET_TIMEOUT);
        }
    }
    pthread_mutex_unlock(&load->lock);
    return NULL;
}

static size_t descriptors_claim(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = greater(limit.rlim_cur, lesser(limit.rlim_max, MOST_IN_FLIGHT + SPARE_DESCRIPTORS));
    setrlimit(RLIMIT_NOFILE, &limit);
    return lesser(limit.rlim_cur - lesser(limit.rlim_cur / 2, SPARE_DESCRIPTORS), MOST_IN_FLIGHT);
}

static void load_free(struct load *load)
{
    STREAMS_EACH (stream, load) {
        while (!LIST_EMPTY(&stream->flying))
            land(load, LIST_FIRST(&stream->flying));
        for (struct flight *flight = LIST_FIRST(&stream->spare), *next; flight; flight = next) {
            next = LIST_NEXT(flight, link);
            sending_free(&flight->sending);
            free(flight);
        }
        figures_free(&stream->figures);
    }
    curl.multi_cleanup(load->multi);
    fd_close(&load->epoll);
    free(load);
}

int load_start(double rate, int64_t timeout, struct load **out, struct error *err)
{
    struct load *load = must_calloc(1, sizeof *load);
    *load = (struct load){.lock = PTHREAD_MUTEX_INITIALIZER,
                          .rate = rate,
                          .timeout = timeout,
                          .curl_due = NEVER,
                          .multi = curl.multi_init(),
                          .most_in_flight = descriptors_claim()};
    curl.multi_setopt(load->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    curl.multi_setopt(load->multi, CURLMOPT_SOCKETDATA, load);
    curl.multi_setopt(load->multi, CURLMOPT_TIMERFUNCTION, on_timer);
    curl.multi_setopt(load->multi, CURLMOPT_TIMERDATA, load);
    curl.multi_setopt(load->multi, CURLMOPT_MAXCONNECTS, (long)load->most_in_flight);
    load->epoll = epoll_create1(EPOLL_CLOEXEC);
    int code = load->epoll < 0 ? errno : pthread_create(&load->thread, NULL, work, load);
    if (code) {
        load_free(load);
        return error_set(err, code, "cannot start the load: %s", strerror(code));
    }
    *out = load;
    return 0;
}

void load_stop(struct load **load)
{
    if (!*load)
        return;
    pthread_mutex_lock(&(*load)->lock);
    (*load)->stopping = true;
    pthread_mutex_unlock(&(*load)->lock);
    pthread_join((*load)->thread, NULL);
    load_free(STEAL(*load));
}

void load_add(struct load *load, const struct query *query)
{
    pthread_mutex_lock(&load->lock);
    struct stream *stream = &load->streams[load->stream_count++];
    *stream = (struct stream){.query = query, .origin = clock_now() + LONGEST_SLEEP, .seed = load->stream_count};
    schedule(load, stream, 0);
    pthread_mutex_unlock(&load->lock);
}

void load_measure(struct load *load, size_t requests)
{
    pthread_mutex_lock(&load->lock);
    STREAMS_EACH (stream, load) {
        figures_free(&stream->figures);
        figures_init(&stream->figures, requests);
        /* The slot that is next may have begun. */
        stream->first_measured = stream->slot + 1;
        stream->unfinished = requests;
        stream->answered = 0;
    }
    pthread_mutex_unlock(&load->lock);
}

size_t load_unfinished(struct load *load)
{
    size_t most = 0;
    pthread_mutex_lock(&load->lock);
    STREAMS_EACH (stream, load)
        most = greater(most, stream->unfinished);
    pthread_mutex_unlock(&load->lock);
    return most;
}

struct figures load_take(struct load *load, size_t index)
{
    pthread_mutex_lock(&load->lock);
    struct stream *stream = &load->streams[index];
    struct figures figures = stream->figures;
    figures.throughput = (double)stream->answered * load->rate / (double)figures.requests;
    stream->figures = (struct figures){0};
    pthread_mutex_unlock(&load->lock);
    figures_sort(&figures);
    return figures;
}
