/*
 * From the daemon to a keeper, on the keeper's standard input: strings that each begin with one of these tags and end
 * with a NUL. The keeper does nothing before PLAN_GO, which comes once the daemon has recorded it.
 */
#pragma once

#include <signal.h>

enum plan_tag {
    PLAN_COMMAND = 'c',     /* a word of the server's command; with none, it only removes the container */
    PLAN_STOP = 's',        /* of the command that stops it, which may have ${PID} and ${CONTAINER} */
    PLAN_ENGINE = 'n',      /* of what calls its container's engine, such as `sudo docker` */
    PLAN_CONTAINER = 'i',   /* the file to which the engine writes the container's ID */
    PLAN_ENVIRONMENT = 'e', /* NAME=value */
    PLAN_PRELOAD = 'p',     /* a library, for the server alone */
    PLAN_LIBRARIES = 'l',   /* a folder to search first */
    PLAN_FOLDER = 'd',
    PLAN_TIMEOUT = 't', /* of a stop, in nanoseconds */
    PLAN_GO = 'g',
};

#define KEEPER_STOP SIGTERM
#define KEEPER_KILL SIGPWR /* which no server sends to its process group */

/* Begins the last line of the log, which says how the server ended. */
#define KEEPER_SAYS "gpudoze: the server "
