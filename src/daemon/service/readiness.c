#include "daemon/service/readiness.h"

#include "base/units.h"
#include "daemon/service/logs.h"
#include "daemon/service/replica.h"

#include <errno.h>

#define PROBE_PATIENCE (10 * SECOND)
#define TELL_AFTER (10 * SECOND)
#define MOST_TIMEOUTS 30

/* One part in this many of a core: more than answering our probes takes, and less than a crowded machine gives. */
#define LEAST_CPU_SHARE 10

static const char *ready_path(const struct replica *replica)
{
    const char *path = replica->service->settings->route.ready;
    return path ? path : "/health";
}

static bool is_ready(const struct replica *replica)
{
    int result = replica->probe.result;
    /* 501 is how a server that takes only POST says that it has no such page. */
    if (!replica->service->settings->route.ready)
        return result != PROBE_NO_ANSWER && (result < 500 || result == 501);
    return result == PROBE_CONNECTED || result / 100 == 2;
}

/* The port is free for the taking until the server listens, and whoever takes it would get our clients' requests. */
static int check_listener(const struct replica *replica, struct error *err)
{
    uid_t uid;
    if (replica->service->settings->address.size || !address_listener(&replica->backend.address, &uid) ||
        node_is_owner(uid))
        return 1;
    AUTO(buffer_free) struct buffer processes = replica_processes(replica);
    PROCESSES_EACH (process, &processes)
        if (process->uid == uid)
            return 1;
    return error_set(err, EADDRINUSE, "user %u has taken its port, %s", uid, address_text(&replica->backend.address));
}

static bool has_progressed(struct replica *replica, int64_t now)
{
    struct progress *before = &replica->progress,
                    after = {before->at, now, now, log_size(replica->workload->spec.name), 0, 0};
    AUTO(buffer_free) struct buffer processes = replica_processes(replica);
    PROCESSES_EACH (process, &processes) {
        after.bytes += process->resident + process_bytes_moved(process->id.pid);
        after.cpu += (uint64_t)process->cpu;
    }
    for (size_t gpu = 0; gpu < node.cards.count; gpu++)
        after.bytes += replica->workload->policy.report.use[gpu].movable;
    /* Once it listens, our own probes fill its log. */
    bool progressed = (after.log > before->log && replica->probe.result == PROBE_NO_ANSWER) ||
                      after.bytes > before->bytes + MIB ||
                      excess(after.cpu, before->cpu) > (uint64_t)(now - before->checked_at) / LEAST_CPU_SHARE;
    *before = after;
    return progressed;
}

const char *readiness_symptom(const struct replica *replica, char text[static SYMPTOM_SIZE])
{
    if (replica->probe.result == PROBE_NO_ANSWER)
        snprintf(text, SYMPTOM_SIZE, "nothing answers at %s, which is %s", address_text(&replica->backend.address),
                 replica->service->settings->address.size ? "its 'address'" : "${PORT}");
    else
        snprintf(text, SYMPTOM_SIZE, "%.100s answers %d%s", ready_path(replica), replica->probe.result,
                 replica->probe.result < 500 ? " (see 'ready')" : "");
    return text;
}

static int give_up(const struct replica *replica, int64_t waited, bool stalled, struct error *err)
{
    return error_set(err, ETIMEDOUT, "%s for %s (see start_timeout), and %s",
                     stalled ? "it has made no progress" : "it has been starting", duration_text(waited),
                     readiness_symptom(replica, (char[SYMPTOM_SIZE]){0}));
}

static int check_patience(struct replica *replica, int64_t now, struct error *err)
{
    const struct policy_workload *policy = &replica->workload->policy;
    struct progress *progress = &replica->progress;
    int64_t timeout = replica->service->settings->start_timeout;
    /* The delay is ours. */
    if (policy->waiting || policy->held || policy->doing != ACTION_NONE || policy->report.wants_wake) {
        progress->at = now;
        replica->phase_began += now - progress->seen_at;
    }
    progress->seen_at = now;
    /* For a container, looking means asking of every process on the machine. */
    if (now - progress->checked_at < timeout / 4)
        return 0;
    if (has_progressed(replica, now))
        progress->at = now;
    if (now - progress->at > timeout)
        return give_up(replica, timeout, true, err);
    return (now - replica->phase_began) / MOST_TIMEOUTS > timeout ? give_up(replica, now - replica->began, false, err)
                                                                  : 0;
}

int readiness_check(struct replica *replica, int64_t now, int64_t *again, struct error *err)
{
    struct probe *probe = &replica->probe;
    if (is_ready(replica))
        return check_listener(replica, err);
    if (now - replica->began >= TELL_AFTER && replica->progress.seen_at - replica->began < TELL_AFTER)
        log_line("%s: still starting, and %s", replica->workload->spec.name,
                 readiness_symptom(replica, (char[SYMPTOM_SIZE]){0}));
    if (check_patience(replica, now, err) < 0)
        return -1;
    /* It is then found ready at most 2% later than it was. */
    int64_t interval = earlier(later((now - replica->began) / 50, 2 * MILLISECOND), 100 * MILLISECOND);
    if (now - probe->began > PROBE_PATIENCE)
        probe_cancel(probe);
    if (!probe->request && now >= probe->began + interval)
        probe_begin(probe, &replica->backend, ready_path(replica));
    *again = probe->request ? now + 100 * MILLISECOND : probe->began + interval;
    return 0;
}
