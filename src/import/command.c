#include "import/command.h"

struct splitter {
    struct command command;
    struct arena *arena;
    struct buffer word, gap;
    bool in_word;
    char quote;
};

bool line_is_comment(struct span line)
{
    return span_starts(span_trim(line), "#");
}

static void end_word(struct splitter *splitter)
{
    if (!splitter->in_word)
        return;
    words_add(&splitter->command.words, splitter->arena, buffer_span(&splitter->word));
    words_add(&splitter->command.gaps, splitter->arena, buffer_span(&splitter->gap));
    splitter->word.size = splitter->gap.size = 0;
    splitter->in_word = false;
}

static void feed(struct splitter *splitter, struct span text)
{
    for (const char *at = text.bytes, *end = at + text.size; at < end; at++) {
        char quote = splitter->quote;
        if (!quote && strchr(" \t\n", *at)) {
            end_word(splitter);
            continue;
        }
        splitter->in_word = true;
        if (*at == '\\' && at + 1 < end && (!quote || (quote == '"' && strchr("\"\\$`", at[1]))))
            *buffer_extend(&splitter->word, 1) = *++at;
        else if (quote ? *at == quote : *at == '"' || *at == '\'')
            splitter->quote = (char)(quote ? '\0' : *at);
        else
            *buffer_extend(&splitter->word, 1) = *at;
    }
}

static void feed_line(struct splitter *splitter, struct span line, bool has_break)
{
    struct span trimmed = span_trim(line);
    if (line_is_comment(line)) {
        buffer_printf(&splitter->gap, "%.*s\n", SPAN_ARGUMENTS(trimmed));
        return;
    }
    bool continues = trimmed.size && trimmed.bytes[trimmed.size - 1] == '\\';
    feed(splitter, continues ? (struct span){trimmed.bytes, trimmed.size - 1} : line);
    feed(splitter, span_of(continues ? " " : ""));
    feed(splitter, span_of(has_break ? "\n" : ""));
    if (!splitter->in_word && !splitter->gap.size && splitter->command.words.count)
        buffer_text(&splitter->gap, "\n");
}

struct command command_split(const char *text, struct arena *arena)
{
    struct splitter splitter = {.arena = arena};
    for (struct span rest = span_of(text); rest.size;) {
        struct span line = span_take(&rest, '\n');
        feed_line(&splitter, line, line.bytes[line.size] != '\0');
    }
    end_word(&splitter);
    words_add(&splitter.command.gaps, arena, buffer_span(&splitter.gap));
    buffer_free(&splitter.word);
    buffer_free(&splitter.gap);
    return splitter.command;
}

void command_append(struct command *command, struct arena *arena, const char *word)
{
    words_add(&command->words, arena, span_of(word));
    words_add(&command->gaps, arena, span_of(""));
}

void command_remove(struct command *command, struct arena *arena, size_t index)
{
    struct command rest = {0};
    AUTO(buffer_free) struct buffer gap = {0};
    for (size_t i = 0; i < command->gaps.count; i++) {
        const char *before = command->gaps.items[i];
        buffer_text(&gap, before + (gap.size && *before == '\n'));
        if (i == index)
            continue;
        words_add(&rest.gaps, arena, buffer_span(&gap));
        gap.size = 0;
        if (i < command->words.count)
            words_add(&rest.words, arena, span_of(command->words.items[i]));
    }
    *command = rest;
}

const char *command_join(const struct command *command, struct arena *arena)
{
    AUTO(buffer_free) struct buffer text = {0};
    for (size_t i = 0; i < command->gaps.count; i++) {
        const char *gap = command->gaps.items[i];
        bool has_word = i < command->words.count;
        buffer_text(&text, i && (*gap == '#' || (!*gap && has_word)) ? (*gap ? "\n" : " ") : "");
        buffer_text(&text, gap);
        if (has_word)
            word_quote(&text, command->words.items[i]);
    }
    /* One line goes without a break, and several end in one, for the plainest YAML. */
    text.size -= text.size && text.bytes[text.size - 1] == '\n';
    buffer_text(&text, strchr(buffer_string(&text), '\n') ? "\n" : "");
    return arena_copy(arena, buffer_span(&text));
}
