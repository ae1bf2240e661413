/* Keeps the ledger, from a thread that may block. What cannot be stored stays with the caller, to be tried again. */
#pragma once

#include "daemon/sampling/entry.h"

struct scribe_job {
    char path[PATH_MAX];
    int64_t retention;
    struct ledger_entry entry; /* its usage is NULL once it is stored */
    uid_t asker;               /* who needs an extract, or NO_USER */
    int64_t since, until;      /* of the extract */

    int extract;        /* a descriptor, or -1 */
    struct error error; /* its code is 0 if all went well */
};

void scribe_work(struct scribe_job *job);
