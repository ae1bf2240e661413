#include "sources/smi_csv.h"

#include "base/numeral.h"

#include <errno.h>
#include <math.h>

enum { HOST, GPU, MODEL, BUSY, USED, TOTAL, COLUMN_COUNT };

#define COLUMNS(busy_optional)                                        \
    {                                                                 \
        [HOST] = {"hostname|host|node", true},                        \
        [GPU] = {"index|uuid|gpu_uuid|pci.bus_id|gpu_bus_id", true},  \
        [MODEL] = {"name|gpu_name", true},                            \
        [BUSY] = {"utilization.gpu", busy_optional},                  \
        [USED] = {"memory.used [MiB]|memory.used", !(busy_optional)}, \
        [TOTAL] = {"memory.total [MiB]|memory.total", true},          \
    }

int smi_csv_begin(struct csv *csv, struct error *err)
{
    static const struct csv_column with_busy[] = COLUMNS(false), with_memory[] = COLUMNS(true);
    if (csv_header(csv, with_busy, COLUMN_COUNT, err) == 0)
        return 0;
    return err->code == ENOENT ? csv_header(csv, with_memory, COLUMN_COUNT, err) : -1;
}

static struct span label(const struct csv *csv, size_t column)
{
    return span_starts(csv_text(csv, column), "[") ? span_of("") : csv_text(csv, column);
}

/* Whatever is not a number in range, such as [N/A], is missing. */
static double reading(const struct csv *csv, size_t column, const char *unit, double most)
{
    struct span text = csv_text(csv, column);
    double value;
    bool has_unit = span_ends(text, unit);
    text.size -= has_unit ? strlen(unit) : 0;
    bool known = has_unit ? numeral_parse(span_trim(text), '.', &value)
                          : text.size && csv_number(csv, column, &value, &(struct error){0}) == 0;
    return known && value >= 0 && value <= most ? value : NAN;
}

int smi_csv_next(struct csv *csv, struct smi_sample *sample, size_t *damaged, struct error *err)
{
    int more;
    /* Where the reader cannot get past a line, it fails there again. */
    for (size_t failed = 0; (more = csv_next(csv, err)) < 0; failed = csv_line(csv), ++*damaged)
        if (err->code != EINVAL || csv_line(csv) == failed)
            return -1;
    if (more)
        *sample = (struct smi_sample){label(csv, HOST),
                                      label(csv, GPU),
                                      label(csv, MODEL),
                                      reading(csv, BUSY, "%", 100) / 100,
                                      reading(csv, USED, "MiB", 1e7) * MIB,
                                      reading(csv, TOTAL, "MiB", 1e7) * MIB};
    return more;
}
