#include "sources/folder.h"

#include <errno.h>
#include <fts.h>
#include <sys/stat.h>

#define MOST_FILES 100000
#define MOST_NAMED 5

static void tree_close(FTS **tree)
{
    if (*tree)
        fts_close(*tree);
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strverscmp((*a)->fts_name, (*b)->fts_name);
}

/* Not text, empty, in no known format, or a table of something else. */
static bool is_no_log(const struct error *err)
{
    return err->code == EILSEQ || err->code == ENODATA || err->code == ENOMSG || err->code == ENOENT;
}

int folder_read(struct usage *usage, const char *path, const struct source_options *options, struct error *err)
{
    AUTO(tree_close) FTS *tree = fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!tree)
        return error_errno(err, "cannot open %s", path);
    AUTO(buffer_free) struct buffer names = {0};
    struct error first = {0};
    size_t logs = 0, others = 0;
    for (FTSENT *entry; (entry = fts_read(tree));) {
        bool hidden = entry->fts_level && entry->fts_name[0] == '.';
        if (hidden)
            fts_set(tree, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR)
            return error_set(err, entry->fts_errno, "cannot read %s: %s", entry->fts_path, strerror(entry->fts_errno));
        if (hidden || entry->fts_info != FTS_F)
            continue;
        if (logs + others == MOST_FILES)
            return error_set(err, E2BIG, "%s has over %d files; name a folder within it", path, MOST_FILES);
        size_t origins = usage->origins.size;
        if (sources_read(usage, entry->fts_path, options, err) == 0) {
            logs++;
            continue;
        }
        if (!is_no_log(err))
            return -1;
        usage->origins.size = origins;
        first = others && (first.code == ENOENT || err->code != ENOENT) ? first : *err;
        if (others++ < MOST_NAMED)
            buffer_printf(&names, "%s%s", names.size ? ", " : "", entry->fts_name);
    }
    if (!logs)
        return error_set(err, ENODATA, "%s has no log that can be read%s%s", path, others ? ": " : "", first.text);
    if (others) {
        struct source folder = {usage, .origin = usage_origin(usage, path)};
        folder.origin->format = "folder";
        source_note(&folder, "Files that were passed over: %zu (%s%s). Name one by itself to see why.", others,
                    buffer_string(&names), others > MOST_NAMED ? ", ..." : "");
    }
    return 0;
}
