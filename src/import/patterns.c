#include "import/patterns.h"

#include <ctype.h>

#define LONGEST 256
#define MOST_CHOICES 64

/* In a choice, these stand for ^ and $, which may also be meant literally. */
#define BEGIN "\1"
#define END "\2"

static bool take_choices(const char **at, struct arena *arena, struct words *choices);

static bool take_atom(const char **at, struct arena *arena, struct words *choices)
{
    static const char *const wildcards[][2] = {{".*", "*"},  {".+", "?*"}, {".", "?"},
                                               {"^", BEGIN}, {"$", END},   {"\\d", "[0-9]"}};
    const char *start = *at;
    for (size_t i = 0; i < COUNT(wildcards); i++) {
        if (span_starts(span_of(start), wildcards[i][0])) {
            words_add(choices, arena, span_of(wildcards[i][1]));
            *at += strlen(wildcards[i][0]);
            return true;
        }
    }
    if (*start == '(') {
        *at += span_starts(span_of(start), "(?:") ? 3 : 1;
        return take_choices(at, arena, choices) && *(*at)++ == ')';
    }
    size_t size = *start == '[' ? strcspn(start + 1, "[]\\!") + 2 : *start == '\\' ? 2 : 1;
    if (*start == '['    ? size == 2 || start[size - 1] != ']'
        : *start == '\\' ? !ispunct((unsigned char)start[1])
                         : strchr("*+?{", *start) || iscntrl((unsigned char)*start))
        return false;
    *at += size;
    size_t needless = *start == '\\' && !strchr("*?[\\", start[1]);
    words_add(choices, arena, (struct span){start + needless, size - needless});
    return true;
}

static bool take_sequence(const char **at, struct arena *arena, struct words *choices)
{
    struct words heads = {1, (const char *[]){""}};
    while (**at && **at != '|' && **at != ')') {
        struct words tails = {0}, joined = {0};
        if (!take_atom(at, arena, &tails))
            return false;
        if (**at == '?') {
            words_add(&tails, arena, span_of(""));
            ++*at;
        }
        if (heads.count * tails.count > MOST_CHOICES)
            return false;
        for (size_t i = 0; i < heads.count * tails.count; i++) {
            AUTO(buffer_free) struct buffer both = {0};
            buffer_printf(&both, "%s%s", heads.items[i / tails.count], tails.items[i % tails.count]);
            words_add(&joined, arena, buffer_span(&both));
        }
        heads = joined;
    }
    for (size_t i = 0; i < heads.count; i++)
        words_add(choices, arena, span_of(heads.items[i]));
    return choices->count <= MOST_CHOICES;
}

static bool take_choices(const char **at, struct arena *arena, struct words *choices)
{
    for (; take_sequence(at, arena, choices); ++*at)
        if (**at != '|')
            return true;
    return false;
}

/* An expression matches anywhere unless it is anchored, and a pattern only the whole. */
static const char *anchor(const char *choice, struct arena *arena)
{
    struct span inner = span_of(choice);
    bool begins = *choice == *BEGIN, ends = inner.size && choice[inner.size - 1] == *END;
    inner = (struct span){choice + begins, inner.size - begins - ends};
    AUTO(buffer_free) struct buffer pattern = {0};
    buffer_printf(&pattern, "%s%.*s%s", begins || *choice == '*' ? "" : "*", SPAN_ARGUMENTS(inner), ends ? "" : "*");
    return strpbrk(buffer_string(&pattern), BEGIN END) ? NULL : arena_copy(arena, buffer_span(&pattern));
}

bool patterns_from_regex(const char *regex, struct arena *arena, struct words *patterns)
{
    AUTO(arena_drop) struct arena *scratch = arena_create();
    struct words choices = {0};
    if (strlen(regex) > LONGEST || !take_choices(&regex, scratch, &choices) || *regex)
        return false;
    for (size_t i = 0; i < choices.count; i++)
        if (!(choices.items[i] = anchor(choices.items[i], scratch)))
            return false;
    for (size_t i = 0; i < choices.count; i++)
        words_add(patterns, arena, span_of(choices.items[i]));
    return true;
}
