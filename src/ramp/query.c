#include "ramp/query.h"

#include "base/clock.h"

#include <errno.h>

static size_t on_header(const char *bytes, size_t size, size_t count, void *context)
{
    struct sending *sending = context;
    sending->by_gateway |= span_starts_like((struct span){bytes, size * count}, "X-Gpudoze-State:");
    return size * count;
}

static size_t on_body(const char *bytes, size_t size, size_t count, void *context)
{
    struct sending *sending = context;
    struct span piece = {bytes, size * count};
    /* An SSE comment only keeps the connection open. */
    bool ping = span_starts(piece, ":") && !memmem(piece.bytes, piece.size, "data:", strlen("data:"));
    if (!sending->first_byte_at && piece.size && !ping) {
        sending->first_byte_at = clock_now();
        for (size_t i = 0; i < lesser(piece.size, sizeof sending->start - 1); i++)
            sending->start[i] = (char)((unsigned char)bytes[i] < ' ' ? ' ' : bytes[i]);
    }
    return piece.size;
}

void sending_prepare(struct sending *sending, const struct query *query, uint64_t number, int64_t timeout)
{
    CURL *easy = sending->easy ? sending->easy : curl.easy_init();
    *sending = (struct sending){.easy = easy};
    curl.easy_setopt(easy, CURLOPT_URL, query->url);
    curl.easy_setopt(easy, CURLOPT_HTTPHEADER, query->headers);
    curl.easy_setopt(easy, CURLOPT_USERAGENT, "gpudoze-ramp");
    /* A proxy from the environment would be measured too. */
    curl.easy_setopt(easy, CURLOPT_PROXY, "");
    curl.easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl.easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, query->insecure ? 0L : 1L);
    curl.easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, query->insecure ? 0L : 2L);
    curl.easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)later(timeout / MILLISECOND, 1));
    curl.easy_setopt(easy, CURLOPT_ERRORBUFFER, sending->cause);
    curl.easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl.easy_setopt(easy, CURLOPT_HEADERDATA, sending);
    curl.easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl.easy_setopt(easy, CURLOPT_WRITEDATA, sending);
    curl.easy_setopt(easy, CURLOPT_PRIVATE, sending);
    if (query->numbered) {
        char digits[24];
        AUTO(buffer_free) struct buffer body = {0};
        snprintf(digits, sizeof digits, "%ju", (uintmax_t)number);
        text_expand(&body, query->body, "N", digits);
        curl.easy_setopt(easy, CURLOPT_POSTFIELDSIZE, (long)body.size);
        curl.easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, body.bytes);
    } else if (query->body) {
        curl.easy_setopt(easy, CURLOPT_POSTFIELDSIZE, (long)query->body_size);
        curl.easy_setopt(easy, CURLOPT_POSTFIELDS, query->body);
    }
}

void sending_free(struct sending *sending)
{
    if (sending->easy)
        curl.easy_cleanup(STEAL(sending->easy));
}

bool sending_succeeded(const struct sending *sending, CURLcode code, char failure[static FAILURE_SIZE])
{
    long status = 0;
    curl.easy_getinfo(sending->easy, CURLINFO_RESPONSE_CODE, &status);
    if (code)
        snprintf(failure, FAILURE_SIZE, "%s%s", *sending->cause ? sending->cause : curl.easy_strerror(code),
                 code == CURLE_PEER_FAILED_VERIFICATION ? "; see --insecure" : "");
    else if (status / 100 != 2)
        snprintf(failure, FAILURE_SIZE, "status %ld%s%s", status, *sending->start ? ": " : "", sending->start);
    else if (sending->by_gateway)
        snprintf(failure, FAILURE_SIZE, "the gateway answers this path for the service: use one that makes it work");
    return !code && status / 100 == 2 && !sending->by_gateway;
}

/* NOLINTNEXTLINE(bugprone-easily-swappable-parameters): libcurl's */
static int on_progress(void *interrupted, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent)
{
    (void)to_get;
    (void)got;
    (void)to_send;
    (void)sent;
    return *(const volatile sig_atomic_t *)interrupted != 0;
}

int query_try(const struct query *query, int64_t patience, const volatile sig_atomic_t *interrupted, struct error *err)
{
    AUTO(sending_free) struct sending sending = {0};
    char failure[FAILURE_SIZE];
    sending_prepare(&sending, query, 0, patience);
    curl.easy_setopt(sending.easy, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl.easy_setopt(sending.easy, CURLOPT_XFERINFODATA, interrupted);
    curl.easy_setopt(sending.easy, CURLOPT_NOPROGRESS, 0L);
    if (sending_succeeded(&sending, curl.easy_perform(sending.easy), failure))
        return 0;
    return error_set(err, EIO, "%s %.100s: %s", query->body ? "POST" : "GET", query->url, failure);
}
