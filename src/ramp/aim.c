#include "ramp/aim.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>

#define BODY_LARGEST (256 * MIB)
#define BYTE_ORDER_MARK "\ufeff"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

static int read_value(const char *value, struct buffer *out, struct error *err)
{
    if (*value != '@') {
        buffer_text(out, value);
        return 0;
    }
    AUTO(fd_close) int fd = open(strcmp(value, "@-") == 0 ? "/dev/stdin" : value + 1, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "cannot read %s", value + 1);
    return file_read_all(fd, BODY_LARGEST, out, err) < 0 ? error_wrap(err, "%s", value + 1) : 0;
}

static int expect_text(struct buffer *text, struct error *err)
{
    if (span_starts(buffer_span(text), BYTE_ORDER_MARK))
        buffer_drop(text, strlen(BYTE_ORDER_MARK));
    return strlen(buffer_string(text)) < text->size ? error_set(err, EINVAL, "it is not text: save it as UTF-8") : 0;
}

static void add_header(struct question *question, const char *line)
{
    question->headers = curl.slist_append(question->headers, line);
}

int question_add_headers(struct question *question, const char *value, struct error *err)
{
    AUTO(buffer_free) struct buffer text = {0};
    if (read_value(value, &text, err) < 0 || expect_text(&text, err) < 0)
        return -1;
    for (char *rest = buffer_string(&text), *line; (line = strsep(&rest, "\r\n"));) {
        line += strspn(line, " \t");
        size_t name = strspn(line, NAME_CHARACTERS);
        if (*line && (!name || line[name] != ':'))
            return error_set(err, EINVAL, "'%.*s...' is not a header: use NAME: VALUE", (int)lesser(name, 20), line);
        question->has_type |= span_starts_like(span_of(line), "Content-Type:");
        if (*line)
            add_header(question, line);
    }
    return 0;
}

static int read_json(struct question *question, struct error *err)
{
    json_error_t mistake;
    if (expect_text(&question->body, err) < 0)
        return error_wrap(err, "without a Content-Type in --header it must be JSON");
    if (!(question->json = json_loads(buffer_string(&question->body), JSON_DECODE_ANY | JSON_ALLOW_NUL, &mistake)))
        return error_set(err, EINVAL,
                         "line %d is not JSON (%s): use @FILE for a file, or give a Content-Type in --header",
                         mistake.line, mistake.text);
    add_header(question, "Content-Type: application/json");
    return 0;
}

int question_set_body(struct question *question, const char *value, struct error *err)
{
    if (read_value(value, &question->body, err) < 0 || (!question->has_type && read_json(question, err) < 0))
        return -1;
    buffer_string(&question->body);
    if (question->has_type)
        question->json = json_loadb(question->body.bytes, question->body.size, JSON_ALLOW_NUL, NULL);
    question->has_body = true;
    /* libcurl would have a large body wait for the server's leave. */
    add_header(question, "Expect:");
    return 0;
}

void question_free(struct question *question)
{
    buffer_free(&question->body);
    json_decref(question->json);
    if (question->headers)
        curl.slist_free_all(question->headers);
}

bool is_url(const char *text)
{
    return span_starts_like(span_of(text), "http://") || span_starts_like(span_of(text), "https://");
}

static int find_service(const json_t *status, const char *name, const json_t **found, struct error *err)
{
    AUTO(buffer_free) struct buffer known = {0};
    size_t i;
    const json_t *service;
    json_array_foreach (json_object_get(status, "services"), i, service) {
        if (strcmp(json_text(service, "name"), name) == 0)
            return *found = service, 0;
        buffer_printf(&known, "%s, ", json_text(service, "name"));
    }
    return error_set(err, ENOENT, "you have no service '%.70s': use %.200s%sa URL that begins with http://", name,
                     buffer_string(&known), known.size ? "or " : "");
}

/* As its clients reach it: by `model` where the API has one, since the gateway may then rewrite the request. */
static int aim_at_service(struct server *server, const struct question *question, const json_t *service,
                          struct arena *arena, struct error *err)
{
    const char *base = json_text(service, "url"), *path = question->path;
    if (!base)
        return error_set(err, EINVAL, "%s cannot be reached by HTTP: see `listen` in the configuration", server->name);
    path = path ? path + (*path == '/') : question->has_body ? "v1/chat/completions" : "";
    bool by_model = json_is_object(question->json) && span_starts(span_of(path), "v1/");
    AUTO(buffer_free) struct buffer url = {0}, body = {0};
    buffer_printf(&url, "%s/", base);
    if (!by_model && !json_is_true(json_object_get(service, "own_port"))) {
        buffer_text(&url, "upstream/");
        for (const char *c = server->name; *c; c++)
            buffer_printf(&url, strchr(NAME_CHARACTERS "/:", *c) ? "%c" : "%%%02X", (unsigned char)*c);
        buffer_text(&url, "/");
    }
    buffer_text(&url, path);
    server->query.url = arena_copy(arena, buffer_span(&url));
    if (by_model) {
        json_auto_t *named = json_copy(question->json);
        json_object_set_new(named, "model", json_string(server->name));
        json_write(named, &body);
        server->query.body = arena_copy(arena, buffer_span(&body));
        server->query.body_size = body.size;
    }
    const json_t *slo = json_object_get(service, "slo");
    if (json_is_object(slo))
        server->objective = (struct objective){llround(json_number_value(json_object_get(slo, "seconds")) * SECOND),
                                               1 - json_number_value(json_object_get(slo, "percentile")) / 100};
    return 0;
}

int server_aim(struct server *server, const char *name, const struct question *question, const json_t *status,
               struct arena *arena, struct error *err)
{
    *server = (struct server){.name = name,
                              .is_service = !is_url(name),
                              .query = {.url = name,
                                        .body = question->has_body ? question->body.bytes : NULL,
                                        .body_size = question->body.size,
                                        .numbered = question->json && strstr(question->body.bytes, "${N}"),
                                        .insecure = question->insecure,
                                        .headers = question->headers}};
    const json_t *service = NULL;
    if (!server->is_service)
        return 0;
    return find_service(status, name, &service, err) < 0 ? -1 : aim_at_service(server, question, service, arena, err);
}
