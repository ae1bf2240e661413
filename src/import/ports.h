/* Under llama-swap, models that never run together can have one fixed port. Here they all stay alive. */
#pragma once

#include "import/draft.h"

/* Moves such models to ${PORT} where it is plain how, and chooses a port for the gateway that no model has. */
void ports_separate(struct draft *draft);
