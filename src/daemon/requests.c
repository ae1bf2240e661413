#include "daemon/requests.h"

#include "base/install.h"
#include "base/units.h"
#include "daemon/limit.h"
#include "daemon/movers.h"
#include "daemon/record.h"
#include "daemon/status.h"

#include <errno.h>
#include <sys/random.h>

/* A resume is tried again by itself, since most failures pass, as when a mover is killed. */
#define RESUME_ATTEMPTS 4

static const char *text_of(const json_t *request, const char *key)
{
    const char *text = json_string_value(json_object_get(request, key));
    return text ? text : "";
}

static bool same_simulation(const char *a, const char *b)
{
    struct error err;
    char *rest[2];
    uint64_t size[2];
    if (!*a || !*b)
        return *a == *b;
    return strtoul(a, &rest[0], 10) == strtoul(b, &rest[1], 10) && *rest[0] && *rest[1] &&
           size_parse(rest[0] + 1, &size[0], &err) == 0 && size_parse(rest[1] + 1, &size[1], &err) == 0 &&
           size[0] == size[1];
}

static struct workload *start(const struct spec *spec, bool named, uid_t uid, struct process root, struct error *err)
{
    struct workload *namesake = workload_by_name(spec->name, uid);
    if (namesake)
        workload_sweep(namesake);
    if (namesake && !namesake->root.pid && !namesake->member_count) {
        snprintf(namesake->spec.name, SPEC_NAME_SIZE, "%.55s.ended", spec->name);
    } else if (namesake && named) {
        error_set(err, EEXIST, "a workload named '%s' is already running; choose another --name", spec->name);
        return NULL;
    }
    struct workload *workload = workload_create(spec, uid, root, err);
    if (workload) {
        /* If this fails, its agents still bring it to the next daemon. */
        record_write(workload, err);
        log_line("%s: started as process %d", workload->spec.name, root.pid);
    }
    return workload;
}

static int serve_run(struct client *client, const json_t *request, struct error *err)
{
    const char *ours = install_simulation() ? install_simulation() : "", *theirs = text_of(request, "simulate");
    if (!same_simulation(ours, theirs))
        return error_set(err, EINVAL, "the daemon in %s has %s%s; use the same, or another GPUDOZE_DIR", install_dir(),
                         *ours ? "GPUDOZE_SIMULATE=" : "real GPUs and no GPUDOZE_SIMULATE", ours);
    struct spec spec;
    struct process_info caller;
    if (!spec_parse(text_of(request, "spec"), &spec))
        return error_set(err, EINVAL, "the daemon does not understand this gpudoze; restart the daemon");
    /* Older gVisor answers with our own credentials. */
    if (client->peer.pid == getpid())
        return error_set(err, ENOTSUP, "this sandbox does not say which process is calling; use a newer gVisor");
    if (!process_inspect(client->peer.pid, &caller))
        return error_set(err, ESRCH, "the daemon cannot see this process; they must share a PID namespace");
    /* The request comes twice if the last daemon died before it could answer. */
    struct workload *workload = workload_by_id(spec.id, client->peer.uid);
    if (!workload &&
        !(workload = start(&spec, json_is_true(json_object_get(request, "named")), client->peer.uid, caller.id, err)))
        return -1;
    uint64_t largest = 0;
    for (size_t gpu = 0; gpu < node.cards.count; gpu++)
        largest = greater(largest, node.cards.items[gpu].total);
    client_reply(client, json_pack("{ss sI}", "name", workload->spec.name, "largest_gpu", (json_int_t)largest));
    return 0;
}

static int serve_ps(struct client *client, const json_t *request, struct error *err)
{
    (void)request;
    (void)err;
    client_reply(client, status_json(client->peer.uid));
    return 0;
}

static struct workload *find_by_name(const char *name, uid_t caller, struct error *err)
{
    struct workload *found = workload_by_name(name, caller);
    if (found)
        return found;
    char known[200] = "";
    size_t matches = 0;
    WORKLOADS_EACH (workload) {
        if (!may_control(caller, workload))
            continue;
        if (strcmp(workload->spec.name, name) == 0 && matches++ == 0)
            found = workload;
        size_t length = strlen(known);
        if (length + strlen(workload->spec.name) + 8 < sizeof known)
            snprintf(known + length, sizeof known - length, "%s, ", workload->spec.name);
    }
    if (matches > 1)
        error_set(err, EINVAL, "several users have a workload named '%s': use its PID", name);
    else if (!found)
        error_set(err, ENOENT, "there is no workload named '%.64s': use %s%sa PID%s", name, known, *known ? "or " : "",
                  *known ? "" : ", or the name of one started with 'gpudoze run'");
    return matches == 1 ? found : NULL;
}

/* A process that was started without gpudoze becomes a workload, with its descendants, for as long as it is suspended.
 */
static struct workload *adopt(const struct process_info *root, struct error *err)
{
    AUTO(memory_free) struct process_info *tree = must_calloc(MAX_MEMBERS, sizeof *tree);
    size_t count = process_tree(root->id.pid, tree, MAX_MEMBERS);
    struct spec spec = {0};
    spec_name_from(root->command, spec.name);
    struct workload *workload = NULL;
    if (count > MAX_MEMBERS)
        error_set(err, E2BIG, "process %d has more than %d descendants, which is the limit", root->id.pid,
                  MAX_MEMBERS - 1);
    else if (!node.cards.has_checkpoint)
        error_set(err, ENOTSUP, "process %d was started without gpudoze, and a driver older than 570 cannot suspend it",
                  root->id.pid);
    else if (getrandom(&spec.id, sizeof spec.id, 0) < 0)
        error_errno(err, "cannot make a workload");
    else if ((spec.id >>= 1, workload = workload_create(&spec, root->uid, root->id, err)))
        workload->preloaded = false;
    for (size_t i = 0; workload && i < count; i++) {
        const struct workload *owner = workload_by_process(tree[i].id.pid);
        bool ours = tree[i].id.pid == getpid() || tree[i].parent == getpid();
        if ((!owner || owner == workload) && !ours && tree[i].uid == root->uid &&
            process_may_map(tree[i].id.pid, "/libcuda.so"))
            member_create(workload, tree[i].id);
    }
    return workload;
}

static struct workload *find(const struct client *client, const char *target, bool may_adopt, struct error *err)
{
    uid_t caller = client->peer.uid;
    if (!*target || target[strspn(target, "0123456789")])
        return find_by_name(target, caller, err);
    struct process_info info;
    if (strlen(target) > 9 || !process_inspect((pid_t)strtol(target, NULL, 10), &info) ||
        !process_inspect(info.leader, &info)) {
        error_set(err, ESRCH, "there is no process %.20s: use the PID of a running process, or a workload's name",
                  target);
        return NULL;
    }
    struct workload *workload = workload_by_process(info.id.pid);
    if (workload ? !may_control(caller, workload) : caller != 0 && caller != info.uid)
        error_set(err, EPERM, "process %s belongs to another user", target);
    else if (!workload && !may_adopt)
        error_set(err, ENOENT, "process %s is not suspended, and was not started with 'gpudoze run'", target);
    else
        return workload ? workload : adopt(&info, err);
    return NULL;
}

static void await(struct client *client, struct workload *workload, enum state target)
{
    client->workload = workload;
    client->target = target;
    client->began = clock_now();
    client->copied_before = workload->copied;
    client->refusals_before = workload->refusals;
    workload_changed(workload);
}

static int serve_suspend(struct client *client, const json_t *request, struct error *err)
{
    enum state target = STATE_PARKED;
    const char *to = text_of(request, "to");
    if (*to && state_parse(to, &target, err) < 0)
        return -1;
    struct workload *workload = find(client, text_of(request, "target"), true, err);
    if (!workload)
        return -1;
    if (!*to && !workload->preloaded)
        target = STATE_RELEASED;
    const struct policy_workload *policy = &workload->policy;
    const char *limit = limit_against(workload->limits | (workload->preloaded ? 0 : LIMIT_NO_PRELOAD), target);
    int refused = limit && policy->report.state < target ? error_set(err, ENOTSUP, "%s", limit)
                                                         : workload_check_unfrozen(workload, err);
    if (refused) {
        /* One that has only just been adopted is let go. */
        MEMBERS_EACH (member, workload)
            if (!workload->preloaded && !member->in_driver && !policy->held)
                member_destroy(member);
        return error_wrap(err, "%s cannot be %s", workload->spec.name, state_name(target));
    }

    workload->held_before =
        policy->held && policy_reached(&node.policy, policy, policy->held_at) ? policy->held_at : STATE_RUNNING;
    workload_tell_policy(workload, (struct event){.kind = EVENT_HOLD, .state = target});
    /* If this fails, only the hold is lost with the daemon. The driver is never called without a record. */
    record_write(workload, err);
    await(client, workload, target);
    return 0;
}

static int serve_resume(struct client *client, const json_t *request, struct error *err)
{
    struct workload *workload = find(client, text_of(request, "target"), false, err);
    if (!workload)
        return -1;
    if (workload->policy.report.closed && workload_check_unfrozen(workload, err) < 0)
        return error_wrap(err, "%s cannot be resumed", workload->spec.name);
    workload_tell_policy(workload, (struct event){.kind = EVENT_RESUME});
    record_write(workload, err);
    await(client, workload, STATE_RUNNING);
    return 0;
}

/* A daemon that someone starts on purpose takes the place of one that started by itself. */
static int serve_retire(struct client *client, const json_t *request, struct error *err)
{
    (void)request;
    if (!node.automatic || client->peer.uid != geteuid())
        return error_set(err, EBUSY, "a daemon is already running in %s, as process %d", install_dir(), getpid());
    log_line("giving way to another daemon");
    client_reply(client, json_object());
    uv_stop(node.loop);
    return 0;
}

int request_serve(struct client *client, const json_t *request, struct error *err)
{
    static const struct {
        const char *name;
        int (*serve)(struct client *client, const json_t *request, struct error *err);
    } commands[] = {
        {"run", serve_run},       {"ps", serve_ps},         {"suspend", serve_suspend},
        {"resume", serve_resume}, {"retire", serve_retire},
    };
    for (size_t i = 0; i < COUNT(commands); i++)
        if (strcmp(text_of(request, "command"), commands[i].name) == 0)
            return commands[i].serve(client, request, err);
    return error_set(err, EINVAL, "the daemon does not understand this gpudoze; restart the daemon");
}

/* Returns 1 when the request is fulfilled, and 0 while it is under way. */
static int review(const struct client *client, bool over, struct error *err)
{
    const struct workload *workload = client->workload;
    const struct policy_workload *policy = &workload->policy;
    const char *name = workload->spec.name;
    uint64_t refusals = workload->refusals - client->refusals_before;
    bool resuming = client->target == STATE_RUNNING, settled = !workload->transition && !policy->report.unsettled;
    if (refusals >= (resuming && workload->refusal.code != ENOTRECOVERABLE ? RESUME_ATTEMPTS : 1))
        return error_set(err, EIO, "%s cannot be %s: %s", name, resuming ? "resumed" : state_name(client->target),
                         workload->refusal.text);
    if (policy->held == resuming)
        return error_set(err, ECANCELED, "%s was %s meanwhile", name, resuming ? "suspended again" : "resumed");
    if (over && !workload->preloaded && !workload->member_count && workload->root.pid)
        return error_set(err, ESRCH, "neither process %d nor any descendant of it is a running CUDA process",
                         workload->root.pid);
    if (over && (workload->preloaded || !workload->member_count))
        return error_set(err, ESRCH, "%s has ended", name);
    if (!workload->preloaded && !settled && mover_ready(CHECKPOINTER, err) < 0)
        return -1;
    if (resuming)
        return settled && !policy->report.closed && (policy->report.state == STATE_RUNNING || !policy->resume_asked);
    return settled && policy_reached(&node.policy, policy, client->target);
}

static json_t *reply_for(const struct client *client)
{
    const struct workload *workload = client->workload;
    bool resumed = client->target == STATE_RUNNING;
    const struct passage *passage = workload_passage(client->workload, client->target);
    uint64_t copied = workload->copied - client->copied_before;
    /* Of a process that the driver has given back, we know only what it copied. */
    uint64_t total = resumed && !workload->preloaded ? copied : status_bytes_total(workload);
    return json_pack("{ss ss sf sb sI sI so}",                                              //
                     "name", workload->spec.name,                                           //
                     "state", state_name(resumed ? STATE_RUNNING : status_state(workload)), //
                     "seconds", clock_seconds(clock_now() - client->began),                 //
                     "simulated", install_simulation() != NULL,                             //
                     "bytes_total", (json_int_t)total,                                      //
                     "bytes_copied", (json_int_t)copied,                                    //
                     "phases", passage->ended > client->began ? status_phases(passage) : json_object());
}

void requests_review(struct workload *workload, bool over)
{
    for (struct client *client = LIST_FIRST(&clients); client; client = LIST_NEXT(client, link)) {
        struct error err;
        int result = client->workload == workload ? review(client, over, &err) : 0;
        if (result < 0)
            client_refuse(client, &err);
        else if (result > 0)
            client_reply(client, reply_for(client));
    }
}
