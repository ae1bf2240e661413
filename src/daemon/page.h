/*
 * The live page. A port cannot tell who is calling, so by itself the page names nobody's workloads. A user gets a link
 * over the control socket, which can tell, and the page then shows what `top` would show that user.
 */
#pragma once

#include "daemon/control.h"

void page_write(struct span query, struct buffer *out);

int serve_page(struct client *client, const json_t *request, struct error *err);
