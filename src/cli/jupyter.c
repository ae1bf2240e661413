/* Has Jupyter start its kernels through this same command, with --start, which hands each on to `run`. */
#include "base/install.h"
#include "cli/options.h"
#include "jupyter/ask.h"
#include "jupyter/kernelspec.h"
#include "jupyter/python.h"
#include "nvidia/cards.h"

#include <errno.h>
#include <getopt.h>

struct change {
    const char *jupyter;
    bool undo;
    struct words launcher;
    char user_folder[PATH_MAX]; /* empty until a kernel needs it */
};

static int start_kernel(const struct invocation *invocation, struct arena *arena)
{
    const char *notebook = getenv("JPY_SESSION_NAME");
    struct words run = {0};
    words_add(&run, arena, span_of("run"));
    words_add(&run, arena, span_of("--" NAME_AFTER));
    words_add(&run, arena, span_of(notebook && *basename(notebook) ? notebook : "kernel"));
    /* Of two, the later counts. */
    words_add(&run, arena, span_of("--priority=interactive"));
    options_repeat(invocation, arena, &run);
    words_add(&run, arena, span_of("--"));
    size_t first = run.count;
    char python[PATH_MAX];
    words_add(&run, arena, span_of(python_resolve(invocation->operands[0], flag(invocation, LAUNCHER_FLAG), python)));
    for (char **word = invocation->operands + 1; *word; word++)
        words_add(&run, arena, span_of(*word));
    optind = 0;
    int status = command_invoke(&run_command, (int)run.count, (char **)run.items);

    /* A home folder, with its kernels, is often shared with machines that have no GPU. */
    static struct cards cards;
    struct error err;
    if (status != EXIT_FAILURE || cards_find(&cards, &err) == 0)
        return status;
    fputs("gpudoze: there is no GPU to share, so the kernel starts without gpudoze\n", stderr);
    execvp(run.items[first], (char *const *)run.items + first);
    error_errno(&err, "cannot run %s", run.items[first]);
    return complain(EXIT_FAILURE, &err);
}

static int write_launcher(const struct invocation *invocation, struct arena *arena, struct words *launcher,
                          struct error *err)
{
    char program[PATH_MAX];
    if (install_path("gpudoze", program, err) < 0)
        return -1;
    const char *first[] = {program, LAUNCHER_COMMAND, "--" LAUNCHER_FLAG, "{prefix}"};
    for (size_t i = 0; i < COUNT(first); i++)
        words_add(launcher, arena, span_of(first[i]));
    options_repeat(invocation, arena, launcher);
    words_add(launcher, arena, span_of("--"));
    return 0;
}

/* Jupyter may search the shadowed folder before the user's. */
static int check_shadow_wins(const struct change *change, const struct kernelspec *shadow, json_t **relisted,
                             struct error *err)
{
    if (!*relisted && jupyter_kernels(change->jupyter, relisted, err) < 0)
        return -1;
    const char *winner = json_text(json_object_get(*relisted, shadow->name), "resource_dir");
    if (!winner || strcmp(winner, shadow->folder) == 0)
        return 0;
    kernelspec_unwrap(shadow, err);
    return error_set(err, EPERM,
                     "%s is not yours to change, and Jupyter prefers it to a copy: see JUPYTER_PATH and "
                     "JUPYTER_PREFER_ENV_PATH",
                     winner);
}

static int apply(struct change *change, struct kernelspec *kernel, struct error *err)
{
    if (change->undo)
        return kernelspec_unwrap(kernel, err);
    if (kernelspec_needs_shadow(kernel) && !*change->user_folder &&
        jupyter_user_folder(change->jupyter, change->user_folder, err) < 0)
        return -1;
    return kernelspec_wrap(kernel, &change->launcher, change->user_folder, err);
}

struct outcome {
    struct kernelspec kernel;
    const char *result;
    struct error reason;
    bool new_shadow;
};

static void treat(struct change *change, struct outcome *outcome)
{
    struct kernelspec *kernel = &outcome->kernel;
    const char *obstacle = !change->undo                            ? kernelspec_obstacle(kernel)
                           : !kernelspec_is_wrapped(kernel->listed) ? "it was not set up"
                                                                    : NULL;
    bool foreign = kernelspec_needs_shadow(kernel);
    struct error err;
    if (obstacle) {
        outcome->result = "skipped";
        error_set(&outcome->reason, ENOTSUP, "%s", obstacle);
    } else if (apply(change, kernel, &err) < 0) {
        outcome->result = "failed";
        outcome->reason = err;
    } else {
        outcome->result = change->undo ? "restored" : kernelspec_is_shadow(kernel) ? "shadowed" : "rewritten";
        outcome->new_shadow = foreign;
    }
}

static int choose(const struct invocation *invocation, json_t *kernels, struct buffer *outcomes, struct error *err)
{
    const char *name;
    json_t *entry;
    AUTO(buffer_free) struct buffer known = {0};
    json_auto_t *unknown = json_object();
    for (char **word = invocation->operands; *word; word++)
        json_object_set_new_nocheck(unknown, *word, json_true());
    json_object_foreach (kernels, name, entry) {
        bool chosen = !*invocation->operands;
        for (char **word = invocation->operands; *word; word++)
            chosen |= strcasecmp(*word, name) == 0 && json_object_del(unknown, *word) == 0;
        buffer_printf(&known, "%s%s", known.size ? ", " : "", name);
        if (!chosen || !json_text(entry, "resource_dir"))
            continue;
        struct outcome *outcome = BUFFER_PUSH(outcomes, struct outcome);
        *outcome = (struct outcome){.kernel = {.name = name, .listed = json_object_get(entry, "spec")}};
        snprintf(outcome->kernel.folder, PATH_MAX, "%s", json_text(entry, "resource_dir"));
    }
    if (!known.size)
        return error_set(err, ENOENT, "Jupyter has no kernels: install one, as with 'pip install ipykernel'");
    if (json_object_size(unknown))
        return error_set(err, ENOENT, "Jupyter has no kernel '%.60s': use %s",
                         json_object_iter_key(json_object_iter(unknown)), buffer_string(&known));
    return 0;
}

static int report(const struct outcome *outcomes, size_t count, bool undo, bool as_json)
{
    json_t *kernels = json_array();
    json_auto_t *json = json_pack("{so}", "kernels", kernels);
    size_t failed = 0, changed = 0, width = 0;
    for (size_t i = 0; i < count; i++)
        width = greater(width, strlen(outcomes[i].kernel.name));
    for (const struct outcome *outcome = outcomes; outcome < outcomes + count; outcome++) {
        const char *reason = outcome->reason.code ? outcome->reason.text : NULL;
        failed += strcmp(outcome->result, "failed") == 0;
        changed += !reason;
        json_array_append_new(kernels, json_pack("{ss ss ss so}", "name", outcome->kernel.name, "result",
                                                 outcome->result, "folder", outcome->kernel.folder, "reason",
                                                 reason ? text_json(span_of(reason)) : json_null()));
        if (!as_json)
            printf("%-*s  %-9s  %s\n", (int)width, outcome->kernel.name, outcome->result,
                   reason ? reason : outcome->kernel.folder);
    }
    if (as_json)
        print_json(json);
    else if (changed && !undo)
        puts("\nEach new kernel is now a workload. For an open notebook, shut its kernel down and start another.");
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int jupyter(const struct invocation *invocation)
{
    struct error err;
    AUTO(arena_drop) struct arena *arena = arena_create();
    if (flag(invocation, LAUNCHER_FLAG) && *invocation->operands)
        return start_kernel(invocation, arena);
    if (options_read(invocation, &(struct spec){0}, &(struct terms){0}, &err) < 0)
        return complain(EXIT_USAGE, &err);

    struct change change = {.jupyter = flag(invocation, "jupyter") ? flag(invocation, "jupyter") : "jupyter",
                            .undo = flag(invocation, "undo") != NULL};
    json_auto_t *kernels = NULL, *relisted = NULL;
    AUTO(buffer_free) struct buffer chosen = {0};
    if (write_launcher(invocation, arena, &change.launcher, &err) < 0 ||
        jupyter_kernels(change.jupyter, &kernels, &err) < 0 || choose(invocation, kernels, &chosen, &err) < 0)
        return complain(EXIT_FAILURE, &err);
    struct outcome *outcomes = BUFFER_ITEMS(&chosen, struct outcome);
    size_t count = BUFFER_COUNT(&chosen, struct outcome);
    for (size_t i = 0; i < count; i++)
        treat(&change, &outcomes[i]);
    for (size_t i = 0; i < count; i++)
        if (outcomes[i].new_shadow &&
            check_shadow_wins(&change, &outcomes[i].kernel, &relisted, &outcomes[i].reason) < 0)
            outcomes[i].result = "failed";
    return report(outcomes, count, change.undo, flag(invocation, "json") != NULL);
}

const struct subcommand jupyter_command = {
    .name = LAUNCHER_COMMAND,
    .operands = "[KERNEL...]",
    .summary =
        "Makes each Jupyter kernel a workload, so that an idle notebook gives up the GPU and keeps its variables",
    .flags = {WORKLOAD_FLAGS("10s", "all", "interactive"),
              {"undo", NULL, "start the kernels without gpudoze again"},
              {"jupyter", "PROGRAM", "the Jupyter whose kernels are meant (default: jupyter, from PATH)"},
              JSON_FLAG,
              {LAUNCHER_FLAG, "PREFIX", NULL}},
    .run = jupyter,
};
