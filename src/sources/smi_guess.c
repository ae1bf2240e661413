/*
 * The columns of a log that has no header. A unit shows what a column is, and of several with one unit the first is
 * taken, as nvidia-smi's manual orders them. Bare numbers are taken only where no other reading would change the
 * result.
 */
#include "sources/smi_columns.h"

#include "base/moment.h"
#include "base/numeral.h"

#include <math.h>

enum look {
    LOOK_MISSING,
    LOOK_OTHER,
    LOOK_TIME,
    LOOK_UUID,
    LOOK_BUS,
    LOOK_MODEL,
    LOOK_PATH,
    LOOK_REASONS,
    LOOK_PERCENT,
    LOOK_MEMORY,
    LOOK_WATTS,
    LOOK_CLOCK,
    LOOK_BARE,
    LOOK_COUNT
};

struct column {
    enum look look;
    unsigned votes[LOOK_COUNT];
    double values[SMI_HEAD_LINES], least, most;
};

struct survey {
    size_t rows, width;
    struct column columns[SMI_MOST_GUESSED];
    struct smi_layout *layout;
};

static enum look look_of(struct span text, double *value)
{
    static const char *const units[] = {
        [LOOK_PERCENT] = "%", [LOOK_MEMORY] = "MiB", [LOOK_WATTS] = "W", [LOOK_CLOCK] = "MHz", [LOOK_BARE] = ""};
    static const char *const brands[] = {"NVIDIA ", "Tesla ", "GeForce ", "Quadro ", "TITAN ", "GRID ", "A100-"};
    int64_t time;
    *value = NAN;
    for (enum look look = LOOK_PERCENT; look <= LOOK_BARE; look++)
        if (span_ends(text, units[look]) &&
            numeral_parse(span_trim((struct span){text.bytes, text.size - strlen(units[look])}), '.', value))
            return look == LOOK_BARE && moment_of_epoch(*value, &time) ? LOOK_TIME : look;
    for (size_t i = 0; i < COUNT(brands); i++)
        if (span_starts(text, brands[i]))
            return LOOK_MODEL;
    if (moment_parse(&(struct moments){0}, text, &time) || moment_of_day(text, &time))
        return LOOK_TIME;
    if (span_starts(text, "GPU-"))
        return LOOK_UUID;
    if (text.size >= 12 && text.size <= 16 && text.bytes[text.size - 5] == ':' && text.bytes[text.size - 2] == '.')
        return LOOK_BUS;
    if (span_starts(text, "0x") && text.size == 18)
        return LOOK_REASONS;
    if (span_starts(text, "/") || span_starts(text, "./") || span_starts(text, "python"))
        return LOOK_PATH;
    return !text.size || text.bytes[0] == '[' || span_is(text, "N/A") ? LOOK_MISSING : LOOK_OTHER;
}

/* Those that most lines agree on. A line with only a date, as a shell loop writes between readings, has no say. */
static struct smi_layout find_shape(struct span head, struct buffer *split)
{
    char separator = ',';
    size_t best = 0, width = 1;
    for (const char *other = CSV_SEPARATORS; *other; other++) {
        size_t votes[SMI_MOST_GUESSED + 1] = {0}, lines = 0;
        struct span line;
        for (struct span rest = head; lines < SMI_HEAD_LINES && smi_head_line(&rest, &line); lines++) {
            size_t count = csv_split(line, *other, split);
            if (count > 1 && count <= SMI_MOST_GUESSED && ++votes[count] * count > best * width) {
                best = votes[count];
                width = count;
                separator = *other;
            }
        }
    }
    return smi_layout_empty(separator, width);
}

static void survey_rows(struct survey *survey, struct span head, struct buffer *split)
{
    struct span line;
    for (size_t lines = 0; lines < SMI_HEAD_LINES && smi_head_line(&head, &line); lines++) {
        if (csv_split(line, survey->layout->separator, split) != survey->width ||
            moment_read(&(struct moments){0}, line, &(int64_t){0}))
            continue;
        for (size_t place = 0; place < survey->width; place++) {
            struct column *column = &survey->columns[place];
            double *value = &column->values[survey->rows];
            enum look look = look_of(BUFFER_ITEMS(split, struct csv_cell)[place].text, value);
            if (look && (++column->votes[look] > column->votes[column->look]))
                column->look = look;
            column->least = survey->rows ? fmin(column->least, *value) : *value;
            column->most = survey->rows ? fmax(column->most, *value) : *value;
        }
        survey->rows++;
    }
}

static void assign(struct survey *survey, const struct column *column, enum smi_field field)
{
    survey->layout->places[field] = (size_t)(column - survey->columns);
}

/* NULL if there are not that many. */
static struct column *nth(struct survey *survey, enum look look, size_t skipped)
{
    for (size_t place = 0; place < survey->width; place++)
        if (survey->columns[place].look == look && !skipped--)
            return &survey->columns[place];
    return NULL;
}

/* It counts from 0 to the last GPU, again and again. */
static bool is_index(const struct survey *survey, const struct column *column)
{
    size_t wrong = 0;
    for (size_t row = 1; row < survey->rows; row++)
        wrong += column->values[row] != (column->values[row - 1] == column->most ? 0 : column->values[row - 1] + 1);
    return column->least == 0 && column->most >= 1 && column->most < 64 && wrong <= survey->rows / 20;
}

/* Whether two are the used and the free part of `total`, or else of something constant. The driver keeps a little. */
static bool add_up(const struct survey *survey, const struct column *a, const struct column *b,
                   const struct column *total)
{
    for (size_t row = 0; row < survey->rows; row++) {
        double whole = total ? total->values[row] : a->values[0] + b->values[0], sum = a->values[row] + b->values[row];
        if (whole < 1000 || sum > whole + 2 || sum < (total ? 0.93 * whole : whole - 2))
            return false;
    }
    return true;
}

static bool is_above(const struct survey *survey, const struct column *a, const struct column *b)
{
    for (size_t row = 0; row < survey->rows; row++)
        if (a->values[row] < b->values[row])
            return false;
    return true;
}

/* The used part is the one that comes near zero, which the free part never does with a context on the card. */
static void settle_parts(struct survey *survey, const struct column *a, const struct column *b)
{
    if (fmin(a->least, b->least) < 20)
        assign(survey, a->least < b->least ? a : b, SMI_USED);
}

/* Three columns of which two add up to the third are memory, even without a unit. */
static bool find_memory_triple(struct survey *survey, enum look look)
{
    struct column *total, *a, *b;
    for (size_t t = 0; (total = nth(survey, look, t)); t++)
        for (size_t i = 0; (a = nth(survey, look, i)); i++)
            for (size_t step = 1; step <= 2 && (b = nth(survey, look, i + step)); step++) {
                size_t first = lesser(t, i), last = greater(t, i + step);
                if (total == a || total == b || last - first != 2 || !add_up(survey, a, b, total) ||
                    (look == LOOK_BARE && total->least != total->most))
                    continue;
                /* A share beside the used and the total of a full card would add up too. */
                if (look == LOOK_BARE && t > i)
                    continue;
                assign(survey, total, SMI_TOTAL);
                settle_parts(survey, a, b);
                total->look = a->look = b->look = LOOK_MEMORY;
                return true;
            }
    return false;
}

static void find_memory(struct survey *survey)
{
    const struct column *a = nth(survey, LOOK_MEMORY, 0), *b = nth(survey, LOOK_MEMORY, 1);
    if (find_memory_triple(survey, a ? LOOK_MEMORY : LOOK_BARE) || !a || nth(survey, LOOK_MEMORY, 2))
        return;
    if (!b) {
        assign(survey, a, SMI_USED);
    } else if (a->least != a->most && add_up(survey, a, b, NULL)) {
        settle_parts(survey, a, b);
    } else if (is_above(survey, a, b) || is_above(survey, b, a)) {
        assign(survey, is_above(survey, b, a) ? a : b, SMI_USED);
        assign(survey, is_above(survey, b, a) ? b : a, SMI_TOTAL);
    }
}

/* A lone column that never comes near 0 or 100 may be a temperature, and one of zeros an index. */
static bool find_bare_share(struct survey *survey)
{
    const struct column *first = NULL, *column;
    size_t count = 0;
    for (size_t i = 0; (column = nth(survey, LOOK_BARE, i)); i++) {
        if (column->most > 100)
            continue;
        first = first ? first : column;
        if (!is_above(survey, first, column) || !is_above(survey, column, first))
            return false;
        count++;
    }
    bool evident = first && (first->least <= 5 || first->most >= 98) && (count > 1 || first->most > 0);
    if (evident)
        assign(survey, first, SMI_BUSY);
    return evident;
}

static enum smi_guess settle(struct survey *survey)
{
    static const struct {
        enum look look;
        size_t skipped;
        enum smi_field field;
    } shown[] = {
        {LOOK_TIME, 0, SMI_TIME},         {LOOK_UUID, 0, SMI_UUID},       {LOOK_BUS, 0, SMI_BUS},
        {LOOK_MODEL, 0, SMI_MODEL},       {LOOK_REASONS, 0, SMI_REASONS}, {LOOK_PERCENT, 0, SMI_BUSY},
        {LOOK_PERCENT, 1, SMI_BANDWIDTH}, {LOOK_WATTS, 0, SMI_POWER},
    };
    struct smi_layout *layout = survey->layout;
    struct column *column;
    for (size_t i = 0; i < COUNT(shown); i++)
        if ((column = nth(survey, shown[i].look, shown[i].skipped)))
            assign(survey, column, shown[i].field);
    bool has_units = nth(survey, LOOK_PERCENT, 0) || nth(survey, LOOK_MEMORY, 0) || nth(survey, LOOK_WATTS, 0);
    if (!has_units && !nth(survey, LOOK_BARE, 0))
        return GUESS_FOREIGN;
    for (size_t i = 0; !smi_has(layout, SMI_INDEX) && (column = nth(survey, LOOK_BARE, i)); i++)
        if (is_index(survey, column)) {
            assign(survey, column, SMI_INDEX);
            column->look = LOOK_OTHER;
        }
    find_memory(survey);
    if (has_units && (column = nth(survey, LOOK_PATH, 0)) && column > survey->columns && column[-1].look == LOOK_BARE) {
        assign(survey, column - 1, SMI_PID);
        assign(survey, column, SMI_COMMAND);
    }
    /* A third share is a fan's or an encoder's, which may come anywhere. */
    if (has_units)
        return nth(survey, LOOK_PERCENT, 2) ? GUESS_UNCLEAR : GUESS_EVIDENT;
    bool of_gpus = smi_has(layout, SMI_MODEL) || smi_has(layout, SMI_UUID) || smi_has(layout, SMI_INDEX) ||
                   smi_has(layout, SMI_TIME);
    return of_gpus && find_bare_share(survey) ? GUESS_EVIDENT : GUESS_UNCLEAR;
}

enum smi_guess smi_layout_guess(struct span head, struct smi_layout *layout)
{
    AUTO(buffer_free) struct buffer split = {0};
    AUTO(memory_free) struct survey *survey = must_calloc(1, sizeof *survey);
    *layout = find_shape(head, &split);
    survey->layout = layout;
    survey->width = layout->width;
    survey_rows(survey, head, &split);
    /* A first row of nothing but words is the header of some other table. */
    struct span line;
    size_t words = 0;
    if (smi_head_line(&head, &line) && layout->width > 1 && csv_split(line, layout->separator, &split) == layout->width)
        for (size_t place = 0; place < layout->width; place++)
            words += look_of(BUFFER_ITEMS(&split, struct csv_cell)[place].text, &(double){0}) == LOOK_OTHER;
    enum smi_guess guess = settle(survey);
    return words == layout->width && guess == GUESS_EVIDENT ? GUESS_UNCLEAR : guess;
}
