/* What a report says, in whichever form. See phrase.h for how long the words live. */
#pragma once

#include "render/report/phrase.h"

#define MOST_FACTS 8

enum tone { TONE_PLAIN, TONE_BUSY, TONE_IDLE, TONE_FREE, TONE_MEMORY, TONE_BAD };

struct fact {
    const char *title, *value, *detail; /* the last two may be NULL */
    double percent;                     /* for a bar; NAN for none */
    enum tone tone;
};

/* How many GPUs, and when. */
const char *content_scope(const struct sheet *sheet);

/* Returns how many. */
size_t content_facts(const struct sheet *sheet, struct fact facts[static MOST_FACTS]);

struct use {
    struct fact fact;
    const char *cost;
};

/* Where the time went: work first, then the largest. The last has no title. */
const struct use *content_uses(const struct sheet *sheet);

/* What a finding has besides its own sentences. */
const char *content_stake(const struct sheet *sheet, const json_t *finding);
const char *content_place(const struct sheet *sheet, const json_t *finding);

/* The findings, from the first, that call for action: `headroom` does not. NULL past the last. */
const json_t *content_action(const struct sheet *sheet, size_t index, size_t *rank);

/* What to say where there is no finding. */
const char *content_no_findings(const struct sheet *sheet);

struct input_line {
    const char *about, *faults, *notes; /* the last two may be NULL */
};

/* At most `most` and one for the rest, those with faults first. The last has no `about`. */
const struct input_line *content_inputs(const struct sheet *sheet, size_t most);

/* One sentence, or NULL if nothing was skipped. */
const char *content_damage(const struct sheet *sheet);
