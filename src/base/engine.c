#include "base/engine.h"

/* Where a program's options end depends on which of them take a value. Most do, so these are the ones that do not. */
struct switches {
    const char *letters;
    const char *names; /* each between spaces */
};

static const struct switches of_sudo = {"AbEHikNnPSs", " askpass background preserve-env set-home login reset-timestamp"
                                                       " no-update non-interactive preserve-groups stdin shell "};
static const struct switches of_env = {"iv", " ignore-environment debug "};
static const struct switches of_engine = {"Dhrv", " debug help noout remote syslog tls tlsverify transient-store"
                                                  " version "};
static const struct switches of_run = {
    "diPqt", " debug detach disable-content-trust env-host help http-proxy init interactive no-healthcheck no-hostname"
             " no-hosts noout oom-kill-disable passwd privileged publish-all quiet read-only read-only-tmpfs replace rm"
             " rmi rootfs sig-proxy syslog tls-verify transient-store tty unsetenv-all use-api-socket "};

static const char *word_at(const struct words *command, size_t index)
{
    return index < command->count ? command->items[index] : "";
}

static bool is_at(const struct words *command, size_t index, const char *text)
{
    return strcmp(word_at(command, index), text) == 0;
}

static bool is_program(const struct words *command, size_t index, const char *name)
{
    return strcmp(basename(word_at(command, index)), name) == 0;
}

static bool is_option(const struct words *command, size_t index)
{
    return *word_at(command, index) == '-' && !is_at(command, index, "--");
}

static bool takes_next_word(const char *option, const struct switches *switches)
{
    if (option[1] != '-')
        return strlen(option + 1 + strspn(option + 1, switches->letters)) == 1;
    char name[64];
    snprintf(name, sizeof name, " %s ", option + 2);
    return !strchr(option, '=') && !strstr(switches->names, name);
}

static size_t after_option(const struct words *command, size_t index, const struct switches *switches)
{
    return index + 1 + takes_next_word(command->items[index], switches);
}

static size_t after_options(const struct words *command, size_t index, const struct switches *switches)
{
    while (is_option(command, index))
        index = after_option(command, index, switches);
    return index + is_at(command, index, "--");
}

/* Skips NAME=value, and the programs that only run another. */
static size_t find_program(const struct words *command)
{
    for (size_t index = 0;;) {
        if (word_setting(word_at(command, index)))
            index++;
        else if (is_program(command, index, "sudo"))
            index = after_options(command, index + 1, &of_sudo);
        else if (is_program(command, index, "env"))
            index = after_options(command, index + 1, &of_env);
        else
            return index;
    }
}

size_t engine_prefix(const struct words *command)
{
    size_t index = find_program(command);
    if (!is_program(command, index, "docker") && !is_program(command, index, "podman"))
        return 0;
    index = after_options(command, index + 1, &of_engine);
    return is_at(command, index + is_at(command, index, "container"), "run") ? index : 0;
}

size_t engine_options(const struct words *command)
{
    size_t prefix = engine_prefix(command);
    return prefix + 1 + is_at(command, prefix, "container");
}

size_t engine_image(const struct words *command)
{
    return after_options(command, engine_options(command), &of_run);
}

static const char *find_option(const struct words *command, bool (*wanted)(const char *option))
{
    if (!engine_prefix(command))
        return NULL;
    for (size_t i = engine_options(command); is_option(command, i); i = after_option(command, i, &of_run))
        if (wanted(command->items[i]))
            return command->items[i];
    return NULL;
}

static bool is_named(const char *option, const char *name)
{
    return strcspn(option, "=") == strlen(name) && span_starts(span_of(option), name);
}

static bool hides(const char *option)
{
    return is_named(option, "--cidfile") || is_named(option, "--restart");
}

static bool hides_or_detaches(const char *option)
{
    bool detach = is_named(option, "--detach") || memchr(option + 1, 'd', strspn(option + 1, of_run.letters));
    return hides(option) || (detach && !strstr(option, "d=false") && strcmp(option, "--detach=false") != 0);
}

const char *engine_untraceable(const struct words *command)
{
    return find_option(command, hides);
}

const char *engine_unfollowable(const struct words *command)
{
    return find_option(command, hides_or_detaches);
}
