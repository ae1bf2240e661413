/* Those of a model's keys that concern its names and its requests. */
#pragma once

#include "import/rules.h"

carrier carry_aliases, carry_label, carry_metadata, carry_unlisted, carry_model_name;
carrier carry_strip_params, carry_set_params, carry_params_by_name;
