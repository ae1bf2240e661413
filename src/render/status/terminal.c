#include "render/status/terminal.h"

#include "render/text.h"

#include <math.h>

#define GAP 2
#define NOTE_INDENT 4
#define BAR_WIDTH 10
#define HISTORY_WIDTH 30
#define SHORTENED_TO 18 /* before any column is given up */
#define SHORTEST 8

static void add_spaces(struct buffer *out, size_t count)
{
    memset(buffer_extend(out, count), ' ', count);
}

static void add_line(struct terminal *terminal, enum tone tone, size_t indent, struct span text)
{
    text = text_fit(text, excess(terminal->width, indent));
    while (span_ends(text, " "))
        text.size--;
    *buffer_extend(&terminal->lines, 1) = (char)('a' + tone);
    add_spaces(&terminal->lines, indent);
    buffer_add(&terminal->lines, text);
    *buffer_extend(&terminal->lines, 1) = '\0';
}

void terminal_add_text(struct terminal *terminal, enum tone tone, size_t indent, const char *text)
{
    struct span rest = span_of(text);
    do {
        struct span line = text_fit(rest, greater(excess(terminal->width, indent), SHORTEST));
        const char *space = line.size < rest.size ? memrchr(line.bytes, ' ', line.size + 1) : NULL;
        line.size = space ? (size_t)(space - line.bytes) + 1 : line.size;
        add_line(terminal, tone, indent, line);
        rest = span_from(rest, line.size);
    } while (rest.size);
}

static size_t natural_width(const struct table *table, size_t column)
{
    enum column_kind kind = table->columns[column].kind;
    if (kind == COLUMN_BAR || kind == COLUMN_HISTORY)
        return kind == COLUMN_BAR ? BAR_WIDTH : HISTORY_WIDTH;
    size_t width = strlen(table->columns[column].title);
    for (size_t i = 0; i < table->row_count; i++)
        width = greater(width, text_width(span_of(table->rows[i].cells[column].text)));
    return width;
}

/* Narrows the widest text or history, not below `least`, until the row fits. Returns whether it does. */
static bool squeeze(const struct table *table, size_t *widths, size_t room, size_t least)
{
    for (;;) {
        size_t total = 0, *widest = NULL;
        for (size_t i = 0; i < table->column_count; i++) {
            enum column_kind kind = table->columns[i].kind;
            total += widths[i] ? widths[i] + GAP : 0;
            if ((kind == COLUMN_TEXT || kind == COLUMN_HISTORY) && widths[i] > (widest ? *widest : least))
                widest = &widths[i];
        }
        if (total - GAP <= room || !widest)
            return total - GAP <= room;
        --*widest;
    }
}

/* A column that is left out gets 0. */
static void choose_widths(const struct table *table, size_t room, size_t *widths)
{
    size_t natural[MOST_COLUMNS] = {0};
    for (size_t i = 0; i < table->column_count; i++)
        natural[i] = table_shows_column(table, i) ? natural_width(table, i) : 0;
    for (unsigned rank = MOST_COLUMNS; rank--;) {
        for (size_t i = 0; i < table->column_count; i++)
            widths[i] = table->columns[i].rank <= rank ? natural[i] : 0;
        if (squeeze(table, widths, room, rank ? SHORTENED_TO : SHORTEST))
            return;
    }
}

static void draw_bar(struct buffer *out, double share, size_t width, bool unicode)
{
    size_t full = (size_t)lround(share * (double)width);
    for (size_t i = 0; i < width; i++)
        buffer_text(out, i < full ? (unicode ? "█" : "#") : unicode ? "░" : ".");
}

/* Idle is the lowest mark, and unknown is none. */
static void draw_history(struct buffer *out, const json_t *history, size_t width, bool unicode)
{
    static const char *const marks[][8] = {{"_", ".", ":", "-", "=", "+", "*", "#"},
                                           {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}};
    size_t count = json_array_size(history);
    for (size_t back = width; back; back--) {
        const json_t *value = back <= count ? json_array_get(history, count - back) : NULL;
        size_t level = lesser((size_t)lround(json_number_value(value) * 7 / 100), 7);
        buffer_text(out, json_is_number(value) ? marks[unicode][level] : " ");
    }
}

static void draw_text(struct buffer *out, const char *text, size_t width, bool to_the_right)
{
    AUTO(buffer_free) struct buffer shown = {0};
    text_shorten(&shown, span_of(text), width);
    size_t padding = excess(width, text_width(buffer_span(&shown)));
    add_spaces(out, to_the_right ? padding : 0);
    buffer_add(out, buffer_span(&shown));
    add_spaces(out, to_the_right ? 0 : padding);
}

/* With no row, the titles. */
static void add_row(struct terminal *terminal, const struct table *table, const size_t *widths, const struct row *row)
{
    AUTO(buffer_free) struct buffer line = {0};
    for (size_t i = 0; i < table->column_count; i++) {
        const struct column *column = &table->columns[i];
        if (!widths[i])
            continue;
        if (!row || column->kind == COLUMN_TEXT || column->kind == COLUMN_NUMBER)
            draw_text(&line, row ? row->cells[i].text : column->title, widths[i], column->kind == COLUMN_NUMBER);
        else if (!row->cells[i].known)
            add_spaces(&line, widths[i]);
        else if (column->kind == COLUMN_BAR)
            draw_bar(&line, row->cells[i].share, widths[i], terminal->unicode);
        else
            draw_history(&line, row->cells[i].history, widths[i], terminal->unicode);
        add_spaces(&line, GAP);
    }
    add_line(terminal, row ? row->tone : TONE_HEADING, 0, buffer_span(&line));
    for (size_t i = 0; row && i < row->note_count; i++)
        terminal_add_text(terminal, row->tone, NOTE_INDENT, row->notes[i]);
}

void terminal_add_table(struct terminal *terminal, const struct table *table)
{
    size_t widths[MOST_COLUMNS] = {0};
    if (!table->row_count && !table->remark)
        return;
    if (terminal->lines.size)
        terminal_add_text(terminal, TONE_PLAIN, 0, "");
    if (table->row_count) {
        choose_widths(table, terminal->width, widths);
        add_row(terminal, table, widths, NULL);
    }
    for (size_t i = 0; i < table->row_count; i++)
        add_row(terminal, table, widths, &table->rows[i]);
    if (table->remark)
        terminal_add_text(terminal, TONE_ASLEEP, 0, table->remark);
}

void terminal_add_status(struct terminal *terminal, const struct tables *tables)
{
    for (size_t i = 0; i < TABLE_COUNT; i++)
        terminal_add_table(terminal, &tables->items[i]);
}

void terminal_print(const struct terminal *terminal, FILE *out)
{
    enum tone tone;
    for (struct span rest = buffer_span(&terminal->lines); rest.size;) {
        struct span line = terminal_take_line(&rest, &tone);
        fprintf(out, "%.*s\n", SPAN_ARGUMENTS(line));
    }
}

void terminal_free(struct terminal *terminal)
{
    buffer_free(&terminal->lines);
}
