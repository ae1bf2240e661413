#include "base/clock.h"
#include "base/engine.h"
#include "base/environment.h"
#include "base/install.h"
#include "cli/client.h"
#include "cli/options.h"
#include "cli/placed.h"
#include "daemon/container.h"

#include <errno.h>
#include <string.h>

static int check_command(const struct words *command, struct error *err)
{
    const char *option = engine_untraceable(command);
    return option ? error_set(err, EINVAL, "remove %.40s, with which gpudoze cannot follow the container", option) : 0;
}

/* Changes the command, or the environment, so that it runs as the workload. */
static int enrol(const struct invocation *invocation, struct spec *spec, const struct terms *terms,
                 struct words *command, struct arena *arena, struct error *err)
{
    char library[PATH_MAX], text[SPEC_TEXT_SIZE];
    bool in_container = engine_prefix(command);
    if (install_settle(err) < 0 || install_preload(library, err) < 0)
        return -1;
    spec_format(spec, text);
    json_auto_t *reply = NULL;
    const char *pinned = getenv("CUDA_VISIBLE_DEVICES");
    if (daemon_ask(json_pack("{ss ss so sb sb sb so* ss*}", "command", "run", "spec", text, "terms", terms_json(terms),
                             "named", flag(invocation, "name") && !flag(invocation, "job"), "container", in_container,
                             "place", flag(invocation, "gpus") != NULL, "pinned",
                             pinned ? text_json(span_of(pinned)) : NULL, "simulate", install_simulation()),
                   flag(invocation, "job") ? DAEMON_AWAIT : DAEMON_START, &reply, err) < 0)
        return -1;
    const char *visible = json_text(reply, "visible");
    if (!visible && (terms->gpus || terms->priority || terms->exclusive || *terms->team))
        return error_set(err, EINVAL, "the daemon is older than this gpudoze, and lacks these options; restart it");
    snprintf(spec->name, sizeof spec->name, "%s", json_text(reply, "name"));
    if (in_container)
        return container_command(command, spec, geteuid(), false, arena, command, err);
    spec_format(spec, text);
    setenv(SPEC_VARIABLE, text, 1);
    if (visible && *visible)
        placed_set(visible);
    /* Last, since some libraries, such as a sanitizer's, insist on being first. */
    environment_list_add("LD_PRELOAD", library, LIST_BACK);
    return 0;
}

static int run(const struct invocation *invocation)
{
    struct error err;
    struct spec spec = {.idle = 10 * SECOND};
    struct terms terms = {0};
    struct words command = {0, (const char **)invocation->operands};
    while (command.items[command.count])
        command.count++;
    if (options_read(invocation, &spec, &terms, &err) < 0 || check_command(&command, &err) < 0)
        return complain(EXIT_USAGE, &err);
    /* A job's keeper says by which id the daemon will know it. */
    if (flag(invocation, "job"))
        spec.id = strtoull(flag(invocation, "job"), NULL, 10);
    AUTO(arena_drop) struct arena *arena = arena_create();
    if (enrol(invocation, &spec, &terms, &command, arena, &err) < 0)
        return complain(EXIT_FAILURE, &err);
    execvp(command.items[0], (char *const *)command.items);
    error_errno(&err, "cannot run %s", command.items[0]);
    return complain(err.code == ENOENT ? 127 : 126, &err);
}

const struct subcommand run_command = {
    .name = "run",
    .operands = "[--] COMMAND [ARG...]",
    .summary = "Runs a program that gives up the GPU while it is idle, and takes turns on it when it is not",
    .flags = {NAME_FLAG, WORKLOAD_FLAGS("10s", "all", "batch"), {NAME_AFTER, "PATH", NULL}, {"job", "ID", NULL}},
    .run = run,
};
