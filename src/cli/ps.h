/* What `top` shares with `ps`. */
#pragma once

#include "base/error.h"
#include "render/status/terminal.h"

/* Asks the daemon, for "ps" or "top". With no daemon and nothing left that needs one, the status is empty. */
int status_ask(const char *command, json_t **status, struct error *err);

/* In the words for a status that has no daemon. */
#define NO_DAEMON "No workloads, and no daemon is running. Start both with 'gpudoze run -- COMMAND'."

static inline bool status_has_daemon(const json_t *status)
{
    return json_is_object(json_object_get(status, "daemon"));
}

/* For stdout, as it is now. This takes up the user's locale. */
struct terminal terminal_of_stdout(void);
