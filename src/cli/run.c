#include "base/clock.h"
#include "base/engine.h"
#include "base/environment.h"
#include "base/install.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/options.h"
#include "daemon/container.h"

#include <errno.h>
#include <string.h>

static int check_command(const struct words *command, struct error *err)
{
    const char *option = engine_untraceable(command);
    return option ? error_set(err, EINVAL, "remove %.40s, with which gpudoze cannot follow the container", option) : 0;
}

/* Changes the command, or the environment, so that it runs as the workload. */
static int enrol(struct spec *spec, bool named, struct words *command, struct arena *arena, struct error *err)
{
    char library[PATH_MAX], text[SPEC_TEXT_SIZE];
    bool in_container = engine_prefix(command);
    if (install_settle(err) < 0 || install_preload(library, err) < 0)
        return -1;
    spec_format(spec, text);
    json_auto_t *reply = NULL;
    if (daemon_ask(json_pack("{ss ss sb sb ss*}", "command", "run", "spec", text, "named", named, "container",
                             in_container, "simulate", install_simulation()),
                   DAEMON_START, &reply, err) < 0)
        return -1;
    uint64_t largest = json_count(reply, "largest_gpu");
    if (spec->memory > largest)
        return error_set(err, EINVAL, "--memory: %s is more than any GPU has: use up to %s", size_text(spec->memory),
                         size_text(largest));

    snprintf(spec->name, sizeof spec->name, "%s", json_text(reply, "name"));
    if (in_container)
        return container_command(command, spec, geteuid(), false, arena, command, err);
    spec_format(spec, text);
    setenv(SPEC_VARIABLE, text, 1);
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
    AUTO(arena_drop) struct arena *arena = arena_create();
    if (enrol(&spec, flag(invocation, "name") != NULL, &command, arena, &err) < 0)
        return complain(EXIT_FAILURE, &err);
    execvp(command.items[0], (char *const *)command.items);
    error_errno(&err, "cannot run %s", command.items[0]);
    return complain(err.code == ENOENT ? 127 : 126, &err);
}

const struct subcommand run_command = {
    .name = "run",
    .operands = "[--] COMMAND [ARG...]",
    .summary = "Runs a program that gives up the GPU while it is idle, and takes turns on it when it is not",
    .flags = {NAME_FLAG, WORKLOAD_FLAGS("10s", "all", "batch"), {NAME_AFTER, "PATH", NULL}},
    .run = run,
};
