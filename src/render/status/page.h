/* The daemon's live page. It fetches itself again each second, and takes over what has changed. */
#pragma once

#include "base/json.h"

/* `notice` may be NULL. */
void status_page_write(struct buffer *out, const json_t *status, const char *notice);
