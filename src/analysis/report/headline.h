/* The report in a sentence or two. */
#pragma once

#include "base/json.h"

json_t *headline_json(const json_t *report);
