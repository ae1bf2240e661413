#include "sources/smi_rounds.h"

#include "base/moment.h"

#define MOST_GPUS 16

/* nvidia-smi takes some milliseconds for each GPU, and far longer for one that it must wake. */
#define USUAL_QUERY (50 * MILLISECOND)
#define LONGEST_QUERY (250 * MILLISECOND)

struct rows {
    size_t count, stamps, short_ones, told, dateless, useless;
    struct span useless_time;
    bool only_minutes;             /* as a spreadsheet saves times */
    int64_t steps[SMI_HEAD_LINES]; /* from the row before; with no times, NEVER after a header or a stamp */
};

/* A spreadsheet saves a count since 1970 as 1.7629E+09, and nvidia-smi's times as 27:52.2. */
static bool read_time(struct rows *rows, struct moments *moments, struct span text, int64_t *time)
{
    bool rounded = text.size < strlen("1.762903990E+09") - 1 && span_has_like(text, "E+");
    if (!rounded && moment_read(moments, text, time))
        return true;
    if (moment_of_day(text, time))
        return ++rows->dateless;
    rows->useless_time = rows->useless++ ? rows->useless_time : text;
    return false;
}

static struct rows list_rows(struct span head, const struct smi_layout *layout)
{
    AUTO(buffer_free) struct buffer split = {0};
    struct rows rows = {0};
    struct moments moments = {0};
    struct span line;
    int64_t before = 0, time = 0, stamp = 0;
    bool marked = false;
    for (size_t lines = 0; lines < SMI_HEAD_LINES && smi_head_line(&head, &line); lines++) {
        size_t count = csv_split(line, layout->separator, &split);
        const struct csv_cell *cells = BUFFER_ITEMS(&split, struct csv_cell);
        bool is_stamp = moment_read(&moments, span_trim(line), &time);
        /* A driver's garbage, such as 4294967295, can look like a time, but does not move on. */
        rows.stamps += is_stamp && time != stamp;
        stamp = is_stamp ? time : stamp;
        if ((is_stamp && (rows.stamps > 1 || !rows.count)) || smi_layout_of_header(line, &(struct smi_layout){0})) {
            marked = true;
        } else if (count + 1 == layout->width && layout->places[SMI_TIME] == 0) {
            rows.short_ones++;
            rows.steps[rows.count++] = 0;
        } else if (count >= layout->width && !smi_has(layout, SMI_TIME)) {
            rows.steps[rows.count++] = marked ? NEVER : 0;
            marked = false;
        } else if (count >= layout->width && read_time(&rows, &moments, cells[layout->places[SMI_TIME]].text, &time)) {
            struct span text = cells[layout->places[SMI_TIME]].text;
            const char *colon = memchr(text.bytes, ':', text.size);
            rows.only_minutes |= colon && colon == memrchr(text.bytes, ':', text.size);
            rows.steps[rows.count] = rows.count ? llabs(time - before) : 0;
            rows.count++;
            before = time;
        }
        double told;
        if (count >= layout->width && smi_has(layout, SMI_COUNT) &&
            smi_number(cells[layout->places[SMI_COUNT]].text, SMI_COUNT, 1, &told) && told >= 1 && told <= MOST_GPUS)
            rows.told = (size_t)told;
    }
    return rows;
}

/* The size that nearly all rounds have, or 1. */
static size_t usual_size(const struct rows *rows, int64_t pause, size_t fewest_rounds)
{
    size_t votes[MOST_GPUS + 1] = {0}, best = 1, size = 0;
    for (size_t row = 1; row <= rows->count; row++) {
        size++;
        if (row < rows->count && rows->steps[row] <= pause)
            continue;
        if (size <= MOST_GPUS && ++votes[size] > votes[best])
            best = size;
        size = 0;
    }
    return votes[best] >= fewest_rounds && 3 * votes[best] * best >= 2 * rows->count ? best : 1;
}

struct smi_rounds smi_rounds_find(struct span head, const struct smi_layout *layout)
{
    struct rows rows = list_rows(head, layout);
    struct smi_rounds rounds = {.size = 1,
                                .pause = NEVER,
                                .stamped = rows.stamps >= 2,
                                .glued = rows.short_ones >= 2 && 3 * rows.short_ones > rows.count};
    rounds.dateless = 2 * rows.dateless > rows.count && !smi_has(layout, SMI_DATE);
    if (rows.useless > rows.count - rows.short_ones)
        rounds.useless_time = rows.useless_time;
    if (!smi_has(layout, SMI_TIME)) {
        rounds.size = usual_size(&rows, 0, rounds.stamped ? 2 : 3);
    } else if (!rows.only_minutes) {
        int64_t longest = 0;
        for (size_t row = 0; row < rows.count; row++)
            longest = later(longest, rows.steps[row]);
        bool is_snapshot = longest < USUAL_QUERY && rows.count <= MOST_GPUS;
        rounds.pause = is_snapshot ? USUAL_QUERY : earlier(longest / 3, LONGEST_QUERY);
        rounds.size = usual_size(&rows, rounds.pause, is_snapshot ? 1 : 2);
    }
    if (rows.told && rounds.size == 1 && !smi_has(layout, SMI_TIME))
        rounds.size = rows.told;
    return rounds;
}
