/* Fills a text's ${NAME}s with a claim's figures and names. What they are filled with is never read again. */
#pragma once

#include "analysis/report/claim.h"

/* Left out unless all that it names is known. Does not nest. */
#define IF_KNOWN(text) "\1" text "\2"

/* Null for NULL, and for a text of which nothing is left. */
json_t *wording_json(const char *text, const struct claim *claim);

/* The figures that are known, by name, in bytes, seconds, watts, MHz and percent. */
json_t *claim_figures_json(const struct claim *claim);
