#include "daemon/sampling/scribe.h"

#include <errno.h>
#include <sys/mman.h>

#define TIDY_INTERVAL (10 * MINUTE)

static struct ledger *ledger;

/* What is in it may yet be recovered. */
static void set_aside(const char *path, const struct error *damage)
{
    char aside[PATH_MAX + 64], journal[2][PATH_MAX + 80];
    snprintf(aside, sizeof aside, "%s.damaged-%lld", path, (long long)(clock_wall() / MILLISECOND));
    snprintf(journal[0], sizeof *journal, "%s-journal", path);
    snprintf(journal[1], sizeof *journal, "%s-journal", aside);
    if (rename(path, aside) < 0)
        return;
    rename(journal[0], journal[1]);
    log_line("beginning a new ledger, and keeping the old one as %s: %s", aside, damage->text);
}

static int store(struct scribe_job *job, struct error *err)
{
    static int64_t tidied_at, tidied_for;
    if ((!ledger && ledger_open(job->path, &ledger, err) < 0) ||
        (job->entry.usage && ledger_add(ledger, &job->entry, err) < 0))
        return -1;
    usage_free(&job->entry.usage);
    if (tidied_for == job->retention && clock_now() - tidied_at < TIDY_INTERVAL)
        return 0;
    tidied_at = clock_now();
    tidied_for = job->retention;
    return ledger_tidy(ledger, clock_wall(), job->retention, err);
}

static int extract(const struct scribe_job *job, struct error *err)
{
    char name[USER_NAME_SIZE], number[16];
    user_name(job->asker, name);
    snprintf(number, sizeof number, "%u", job->asker);
    AUTO(fd_close) int fd = memfd_create("gpudoze-ledger", MFD_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "it cannot be copied");
    struct ledger_view view = {name, number, job->since, job->until};
    return ledger_extract(ledger, &view, fd, err) < 0 ? -1 : fd_steal(&fd);
}

void scribe_work(struct scribe_job *job)
{
    struct error *err = &job->error;
    *err = (struct error){0};
    if (job->entry.usage && store(job, err) < 0 && (err->code == EBADMSG || err->code == ESTALE)) {
        ledger_close(&ledger);
        if (err->code == EBADMSG)
            set_aside(job->path, err);
        *err = (struct error){0};
        store(job, err);
    }
    job->extract = -1;
    if (job->asker != NO_USER &&
        (ledger || (access(job->path, F_OK) == 0 && ledger_open(job->path, &ledger, err) == 0)))
        job->extract = extract(job, err);
    if (err->code)
        ledger_close(&ledger);
}
