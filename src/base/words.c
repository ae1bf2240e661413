#include "base/words.h"

#include <ctype.h>
#include <errno.h>

#define COMPARED 48

void words_add(struct words *words, struct arena *arena, struct span word)
{
    words->items = (const char **)arena_grow(arena, (void *)words->items, words->count, sizeof *words->items);
    words->items[words->count++] = arena_copy(arena, word);
}

bool words_have(const struct words *words, struct span word)
{
    for (size_t i = 0; i < words->count; i++)
        if (span_is(word, words->items[i]))
            return true;
    return false;
}

static const char *skip_gaps(const char *at)
{
    for (;;) {
        /* YAML folds a continued line into a backslash and a space. */
        if (isspace((unsigned char)*at) || (*at == '\\' && (!at[1] || isspace((unsigned char)at[1]))))
            at++;
        else if (*at == '#')
            at += strcspn(at, "\n");
        else
            return at;
    }
}

static int refuse_for_shell(const char *at, struct error *err)
{
    return error_set(err, EINVAL, "no shell runs it, so '%.*s' would have no effect: %s",
                     (int)lesser(strcspn(at, " \n\""), 30), at,
                     *at == '$' ? "write ${PORT} or ${env.NAME}, or use sh -c '...'" : "use sh -c '...', or quotes");
}

static bool is_substitution(const char *at)
{
    return *at == '`' || (*at == '$' && (at[1] == '(' || isalpha((unsigned char)at[1])));
}

/* Within a word these signs are more often part of a pattern or a template, so there they pass. */
static bool is_operator(const char *at, const struct buffer *word)
{
    bool redirects = *at == '>' && word->size == 1 && isdigit((unsigned char)*word->bytes);
    return strchr("|&;<>", *at) &&
           (!word->size || redirects || !at[1] || isspace((unsigned char)at[1]) || at[1] == '&');
}

/* It is exported under that name too, so people write it as they would for a shell. */
static bool take_port(const char **at, struct buffer *word)
{
    size_t size = strlen("$PORT");
    if (strncmp(*at, "$PORT", size) != 0 || isalnum((unsigned char)(*at)[size]) || (*at)[size] == '_')
        return false;
    buffer_text(word, "${PORT}");
    *at += size;
    return true;
}

static int take_quoted(const char **text, struct buffer *word, struct error *err)
{
    const char *at = *text, *substitution = NULL;
    char quote = *at++;
    bool spaced = false;
    while (*at != quote) {
        if (quote == '"' && take_port(&at, word))
            continue;
        if (!*at)
            return error_set(err, EINVAL, "the quote at '%.20s' is never closed", *text);
        spaced |= isspace((unsigned char)*at) != 0;
        if (quote == '"' && !substitution && is_substitution(at))
            substitution = at;
        bool escaped = quote == '"' && *at == '\\' && at[1] && strchr("\"\\$`\n", at[1]);
        if (*(at += escaped) != '\n' || !escaped)
            *buffer_extend(word, 1) = *at;
        at++;
    }
    *text = at + 1;
    /* With spaces it may be a script, whose variables are its shell's. */
    return substitution && !spaced ? refuse_for_shell(substitution, err) : 0;
}

/* Web pages and word processors put these in place of quotes and of the dashes of an option. */
static bool is_typographic(const char *at)
{
    static const char *const signs[] = {"\u2018", "\u201c", "\u2013", "\u2014"};
    for (size_t i = 0; i < COUNT(signs); i++)
        if (strncmp(at, signs[i], strlen(signs[i])) == 0)
            return true;
    return false;
}

static int take_word(const char **text, struct buffer *word, struct error *err)
{
    const char *at = *text;
    const char *home = at[0] == '~' && at[1] == '/' ? getenv("HOME") : NULL;
    if (home) {
        buffer_text(word, home);
        at++;
    }
    while (*at && !isspace((unsigned char)*at)) {
        if (take_port(&at, word))
            continue;
        if (is_operator(at, word) || is_substitution(at))
            return refuse_for_shell(at, err);
        if ((at == *text && is_typographic(at)) || strncmp(at, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)) == 0)
            return error_set(err, EINVAL,
                             "'%.*s' has a typographic quote, dash or space: type it again, or put quotes around it",
                             (int)lesser(strcspn(*text, " \n"), 30), *text);
        if (*at == '"' || *at == '\'') {
            if (take_quoted(&at, word, err) < 0)
                return -1;
        } else if (*at == '\\' && (at[1] == '\n' || !at[1])) {
            at += 1 + (at[1] == '\n');
        } else {
            at += *at == '\\';
            *buffer_extend(word, 1) = *at++;
        }
    }
    *text = at;
    return 0;
}

int words_split(const char *text, struct arena *arena, struct words *words, struct error *err)
{
    AUTO(buffer_free) struct buffer word = {0};
    struct words found = {0};
    for (; *(text = skip_gaps(text)); word.size = 0) {
        if (take_word(&text, &word, err) < 0)
            return -1;
        words_add(&found, arena, buffer_span(&word));
    }
    *words = found;
    return 0;
}

void word_quote(struct buffer *out, const char *word)
{
    bool bare = *word;
    for (const char *at = word; *at; at++)
        bare &= isalnum((unsigned char)*at) || strchr("_-+=:,./@%{}", *at) || (at[0] == '$' && at[1] == '{');
    buffer_text(out, bare ? "" : "'");
    for (const char *at = word; *at; at++)
        buffer_add(out, *at == '\'' ? span_of("'\\''") : (struct span){at, 1});
    buffer_text(out, bare ? "" : "'");
}

void text_expand(struct buffer *out, const char *text, const char *name, const char *value)
{
    char mark[64];
    snprintf(mark, sizeof mark, "${%s}", name);
    for (const char *found; (found = strstr(text, mark)); text = found + strlen(mark)) {
        buffer_add(out, (struct span){text, (size_t)(found - text)});
        buffer_text(out, value);
    }
    buffer_text(out, text);
}

size_t word_setting(const char *word)
{
    size_t length = 0;
    while (isalnum((unsigned char)word[length]) || word[length] == '_')
        length++;
    return word[length] == '=' && !isdigit((unsigned char)*word) ? length : 0;
}

static bool alike(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

size_t text_distance(const char *a, const char *b)
{
    size_t cost[COMPARED + 1][COMPARED + 1], rows = strnlen(a, COMPARED), columns = strnlen(b, COMPARED);
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            cost[i][j] = !i || !j ? i + j
                                  : lesser(lesser(cost[i - 1][j], cost[i][j - 1]) + 1,
                                           cost[i - 1][j - 1] + !alike(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                cost[i][j] = lesser(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[rows][columns];
}
