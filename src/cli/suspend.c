/* `suspend` and `resume`. */
#include "base/clock.h"
#include "base/install.h"
#include "base/units.h"
#include "base/util.h"
#include "cli/client.h"
#include "cli/command.h"
#include "policy/state.h"

static int change_state(const struct invocation *invocation)
{
    struct error err;
    enum state state;
    const char *to = flag(invocation, "to");
    if (to && state_parse(to, &state, &err) < 0)
        return complain(EXIT_USAGE, &err);
    const char *gpu = flag(invocation, "gpu");
    char target[200], gpus[1024];
    snprintf(gpus, sizeof gpus, "%s", gpu ? gpu : "");
    snprintf(target, sizeof target, "%s", invocation->operands[0]);
    json_auto_t *reply = NULL;
    if (install_settle(&err) < 0 || daemon_ask(json_pack("{ss ss ss* ss*}", "command", invocation->command->name,
                                                         "target", target, "to", to, "gpu", gpu ? gpus : NULL),
                                               DAEMON_START, &reply, &err) < 0)
        return complain(EXIT_FAILURE, &err);

    if (flag(invocation, "json")) {
        print_json(reply);
        return EXIT_SUCCESS;
    }
    printf("%s is %s", json_text(reply, "name"), json_text(reply, "state"));
    if (gpu)
        print_gpus("on", json_object_get(reply, "gpus"));
    printf(" after %s%s; copied %s of %s\n",
           duration_text((int64_t)(json_number_value(json_object_get(reply, "seconds")) * SECOND)),
           json_is_true(json_object_get(reply, "simulated")) ? " (simulated)" : "",
           size_text(json_count(reply, "bytes_copied")), size_text(json_count(reply, "bytes_total")));
    return EXIT_SUCCESS;
}

const struct subcommand suspend_command = {
    .name = "suspend",
    .operands = "NAME|PID",
    .summary = "Takes a workload, or any CUDA process, off the GPU until it is resumed",
    .flags = {{"to", "STATE", "saved, parked or released (default: parked; released if started without gpudoze)"},
              JSON_FLAG},
    .run = change_state,
};

const struct subcommand resume_command = {
    .name = "resume",
    .operands = "NAME|PID",
    .summary = "Brings a suspended workload back",
    .flags = {{"gpu", "GPU[,GPU]", "move it to these GPUs of the same model, by index or UUID"}, JSON_FLAG},
    .run = change_state,
};
