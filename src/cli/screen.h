/* A whole terminal, through ncurses. That is loaded when it is needed, so that no other command pays for it. */
#pragma once

#include "base/error.h"
#include "render/status/terminal.h"

int screen_open(struct error *err);
void screen_close(void);

/* Acts on the keys that have been typed, and on a change of size. Returns false if the user wants to leave. */
bool screen_take_keys(void);

size_t screen_width(void);

/* The title stays, and the lines scroll under it. */
void screen_show(const char *title, enum tone title_tone, const struct terminal *terminal);
