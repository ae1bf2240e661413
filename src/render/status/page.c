#include "render/status/page.h"

#include "render/html.h"
#include "render/status/tables.h"

#define HISTORY_HEIGHT 20

extern const char live_css[], live_js[];

static void write_history(struct buffer *out, const json_t *history)
{
    size_t i, count = json_array_size(history);
    json_t *value;
    html_printf(out,
                "<svg viewBox=\"0 0 %zu %d\" preserveAspectRatio=\"none\" role=\"img\" aria-label=\"Busy, lately\">"
                "<path class=\"busy\" d=\"",
                count, HISTORY_HEIGHT);
    /* Idle is a thin line, and unknown is none. */
    json_array_foreach (history, i, value)
        if (json_is_number(value))
            html_printf(out, "M%zu %dh1v-%.1fh-1z", i, HISTORY_HEIGHT,
                        1 + json_number_value(value) * (HISTORY_HEIGHT - 1) / 100);
    html_printf(out, "\"/></svg>");
}

static void write_cell(struct buffer *out, enum column_kind kind, const struct cell *cell)
{
    html_printf(out, "<td class=\"%s\">", kind == COLUMN_NUMBER ? "n" : "");
    if (kind == COLUMN_TEXT || kind == COLUMN_NUMBER)
        html_printf(out, "%s", cell->text);
    else if (cell->known && kind == COLUMN_BAR)
        html_printf(out, "<div class=\"bar\"><i class=\"memory\" style=\"width:%.0f%%\"></i></div>", 100 * cell->share);
    else if (cell->known)
        write_history(out, cell->history);
    html_printf(out, "</td>");
}

static void write_rows(struct buffer *out, const struct table *table)
{
    static const char *const classes[TONE_COUNT] = {
        [TONE_ASLEEP] = "soft", [TONE_WAITING] = "waits", [TONE_BAD] = "bad"};
    size_t shown[MOST_COLUMNS], count = 0;
    html_printf(out, "<div class=\"wide\"><table><tr>");
    for (size_t i = 0; i < table->column_count; i++) {
        const struct column *column = &table->columns[i];
        if (!table_shows_column(table, i))
            continue;
        shown[count++] = i;
        html_printf(out, "<th class=\"%s\">%s</th>", column->kind == COLUMN_NUMBER ? "n" : "", column->title);
    }
    for (const struct row *row = table->rows; row < table->rows + table->row_count; row++) {
        html_printf(out, "</tr>\n<tr class=\"%s\">", classes[row->tone]);
        for (size_t i = 0; i < count; i++)
            write_cell(out, table->columns[shown[i]].kind, &row->cells[shown[i]]);
        for (size_t i = 0; i < row->note_count; i++)
            html_printf(out, "</tr>\n<tr class=\"note %s\"><td colspan=\"%zu\">%s</td>", classes[row->tone], count,
                        row->notes[i]);
    }
    html_printf(out, "</tr></table></div>\n");
}

void status_page_write(struct buffer *out, const json_t *status, const char *notice)
{
    AUTO(tables_free) struct tables tables = tables_of(status);
    const char *host = json_text(status, "host");
    html_begin(out, table_text(tables.items, "gpudoze on %s", host),
               "script-src 'unsafe-inline'; connect-src 'self'; img-src data:");
    buffer_printf(out, "<style>\n%s</style>\n", live_css);
    html_printf(out,
                "<p id=\"trouble\" class=\"bad\" role=\"alert\"></p>\n"
                "<main>\n<header><small>gpudoze on %s</small><h1>%s</h1></header>\n",
                host, tables.summary);
    for (const struct table *table = tables.items; table < tables.items + TABLE_COUNT; table++) {
        if (!table->row_count && !table->remark)
            continue;
        html_printf(out, "<section><h2>%s</h2>\n", table->title);
        if (table->row_count)
            write_rows(out, table);
        if (table->remark)
            html_printf(out, "<p class=\"soft\">%s</p>\n", table->remark);
        html_printf(out, "</section>\n");
    }
    html_printf(out, "<footer>%s</footer>\n</main>\n", notice);
    buffer_printf(out, "<script>\n%s</script>\n", live_js);
    html_end(out);
}
