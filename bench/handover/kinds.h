/* The kinds of state that a subject can hold. */
#pragma once

enum kind { KIND_WEIGHTS, KIND_CACHE, KIND_RANDOM, KINDS };
