/* A command is a table: its options are parsed, checked and described from the same rows. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define EXIT_USAGE 2

struct flag {
    const char *name;
    const char *value; /* what it takes, or NULL for a switch */
    const char *help;  /* NULL hides it */
};

struct invocation {
    const struct subcommand *command;
    const char *values[8]; /* for each flag: NULL if absent, "" for a switch */
    char **operands;
};

struct subcommand {
    const char *name;
    const char *operands; /* NULL for none; ending in "..." for a command line, whose own options are left alone */
    const char *summary;
    struct flag flags[8];
    int (*run)(const struct invocation *invocation); /* returns the exit status */
};

#define JSON_FLAG {"json", NULL, "print JSON"}

extern const struct subcommand run_command, ps_command, suspend_command, resume_command, daemon_command, doctor_command,
    demo_command;

/* Parses the arguments after the command's name, and runs it. */
int command_invoke(const struct subcommand *command, int argc, char **argv);

/* The value of a flag, or NULL. */
const char *flag(const struct invocation *invocation, const char *name);

/* Prints the error, and returns the status. */
int complain(int status, const struct error *err);

void print_json(const json_t *json);

static inline const char *json_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static inline uint64_t json_count(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}
