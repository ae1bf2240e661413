#include "daemon/page.h"

#include "base/install.h"
#include "daemon/overview.h"
#include "daemon/service/describe.h"
#include "gateway/endpoints.h"
#include "gateway/gateway.h"
#include "render/status/page.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <sys/random.h>

#define SECRET_NAME "page.key"
#define SECRET_SIZE 32
#define SIGNATURE_SIZE 16
#define QUERY_START "?viewer="

/* It is read each time, so that removing it ends every link at once. */
static bool secret_read(unsigned char secret[static SECRET_SIZE])
{
    AUTO(fd_close) int file = openat(node.dir, SECRET_NAME, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    return file >= 0 && read(file, secret, SECRET_SIZE) == SECRET_SIZE;
}

static int secret_make(unsigned char secret[static SECRET_SIZE], struct error *err)
{
    AUTO(fd_close) int file = openat(node.dir, SECRET_NAME, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (file < 0 || getrandom(secret, SECRET_SIZE, 0) != SECRET_SIZE || write(file, secret, SECRET_SIZE) != SECRET_SIZE)
        return error_errno(err, "cannot write %s/" SECRET_NAME, install_dir());
    return 0;
}

static void write_query(struct buffer *out, uid_t viewer, const unsigned char secret[static SECRET_SIZE])
{
    unsigned char signature[EVP_MAX_MD_SIZE];
    if (!HMAC(EVP_sha256(), secret, SECRET_SIZE, (const unsigned char *)&viewer, sizeof viewer, signature, NULL))
        abort();
    buffer_printf(out, QUERY_START "%u.", viewer);
    for (size_t i = 0; i < SIGNATURE_SIZE; i++)
        buffer_printf(out, "%02x", signature[i]);
}

static uid_t viewer_of(struct span query)
{
    unsigned char secret[SECRET_SIZE];
    if (!span_starts(query, QUERY_START) || !secret_read(secret))
        return NO_USER;
    AUTO(buffer_free) struct buffer given = {0}, right = {0};
    buffer_add(&given, span_take(&query, '&'));
    uid_t viewer = (uid_t)strtoul(buffer_string(&given) + strlen(QUERY_START), NULL, 10);
    write_query(&right, viewer, secret);
    return given.size == right.size && CRYPTO_memcmp(given.bytes, right.bytes, right.size) == 0 ? viewer : NO_USER;
}

void page_write(struct span query, struct buffer *out)
{
    uid_t viewer = viewer_of(query);
    json_auto_t *status = overview_json(viewer);
    /* Whoever the gateway admits may use the services, and see them. */
    json_object_set_new(status, "services", endpoints_services());
    size_t i;
    json_t *gpu;
    json_array_foreach (json_object_get(status, "gpus"), i, gpu)
        if (viewer == NO_USER)
            json_object_del(json_object_get(gpu, "sample"), "outside");
    status_page_write(out, status,
                      viewer != NO_USER ? "This link shows your workloads and jobs to whoever has it."
                      : span_starts(query, QUERY_START)
                          ? "This link is not valid. For a new one, run 'gpudoze top --link'."
                          : "To see your own workloads and jobs, open the link that 'gpudoze top --link' prints.");
}

int serve_page(struct client *client, const json_t *request, struct error *err)
{
    (void)request;
    const struct port *port = gateway.settings.ports, *end = port + gateway.settings.port_count;
    while (port != end && port->service)
        port++;
    if (port == end)
        return error_set(err, ENOENT, "this daemon serves no page: put 'listen: 8080' in its configuration");
    unsigned char secret[SECRET_SIZE];
    if (!secret_read(secret) && secret_make(secret, err) < 0)
        return -1;
    json_auto_t *url = port_url(port);
    AUTO(buffer_free) struct buffer link = {0};
    buffer_printf(&link, "%s" PAGE_PATH, json_string_value(url));
    write_query(&link, client->peer.uid, secret);
    client_reply(client, json_pack("{ss}", "link", buffer_string(&link)));
    return 0;
}
