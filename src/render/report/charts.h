/* The sections of the page that draw time. Each is left out where there is nothing to draw. */
#pragma once

#include "analysis/report/fleet.h"
#include "render/report/phrase.h"

void charts_timelines(struct buffer *out, const struct sheet *sheet, const struct fleet *fleet);
void charts_heat_map(struct buffer *out, const struct sheet *sheet, const struct fleet *fleet);
