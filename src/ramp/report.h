/* A ramp as text, which is printed as it goes, and as JSON. */
#pragma once

#include "ramp/ramp.h"

void report_heading(const struct ramp_plan *plan, bool simulated);
void report_step(const struct ramp_plan *plan, const struct step *step);
void report_conclusion(const struct ramp_plan *plan, const struct ramp_result *result, bool simulated);

json_t *report_step_json(const struct ramp_plan *plan, const struct step *step);
json_t *report_json(const struct ramp_plan *plan, const struct ramp_result *result, json_t *steps, bool simulated);
