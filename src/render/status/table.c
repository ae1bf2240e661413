#include "render/status/table.h"

#include "render/text.h"

static const char *keep(struct table *table, struct span text)
{
    AUTO(buffer_free) struct buffer tame = {0};
    text_tame(&tame, text);
    return arena_copy(table->arena, buffer_span(&tame));
}

const char *table_text(struct table *table, const char *format, ...)
{
    AUTO(buffer_free) struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    /* A command, or a server's last words, may run over several lines. */
    for (size_t i = 0; i < text.size; i++)
        if (text.bytes[i] == '\n' || text.bytes[i] == '\t')
            text.bytes[i] = ' ';
    return keep(table, buffer_span(&text));
}

void table_add_row(struct table *table, enum tone tone)
{
    table->rows = arena_grow(table->arena, table->rows, table->row_count, sizeof *table->rows);
    table->rows[table->row_count++].tone = tone;
}

void table_add_cell(struct table *table, struct cell cell)
{
    struct row *row = &table->rows[table->row_count - 1];
    row->cells[row->cell_count++] = cell;
}

void table_add_text(struct table *table, const char *text)
{
    table_add_cell(table, (struct cell){text, .text = text ? keep(table, span_of(text)) : "-"});
}

void table_add_note(struct table *table, const char *text)
{
    struct row *row = &table->rows[table->row_count - 1];
    row->notes = arena_grow(table->arena, row->notes, row->note_count, sizeof *row->notes);
    row->notes[row->note_count++] = keep(table, span_of(text));
}

bool table_shows_column(const struct table *table, size_t column)
{
    for (size_t i = 0; i < table->row_count; i++)
        if (table->rows[i].cells[column].known)
            return true;
    return !table->columns[column].optional;
}
