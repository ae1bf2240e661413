/* This process's environment. */
#pragma once

#include "base/words.h"

/* Adds `item` to the front or the back of the colon-separated list in an environment variable, once. */
enum list_end { LIST_FRONT, LIST_BACK };
void environment_list_add(const char *variable, const char *item, enum list_end end);

/* Keeps from our children the variables that `unwanted` picks by name, but remembers them. */
void environment_set_aside(bool (*unwanted)(const char *name));

/* Those, as NAME=value. */
const struct words *environment_aside(void);

/* A variable's value, whether or not it has been set aside, or NULL. */
const char *environment_inherited(const char *name);

/* The value of the last NAME=value among the settings, or NULL. */
const char *settings_value(const struct words *settings, const char *name);
