#include "gateway/endpoints.h"

#include "base/json.h"
#include "gateway/access.h"
#include "gateway/names.h"
#include "gateway/reply.h"

void endpoints_refuse_name(struct request *request, struct span name)
{
    AUTO(buffer_free) struct buffer known = {0};
    size_t count;
    const struct name *names = names_all(&count);
    for (size_t i = 0; i < count; i++)
        if (names[i].route->settings->listed)
            buffer_printf(&known, "%s%.*s", known.size ? ", " : "use ", SPAN_ARGUMENTS(names[i].text));
    reply_error(request, 404, "there is no model '%.*s': %s", (int)lesser(name.size, NAME_LONGEST), name.bytes,
                known.size ? buffer_string(&known) : "none is listed");
}

/* Takes the JSON. */
static void send_json(struct request *request, json_t *json)
{
    AUTO(buffer_free) struct buffer body = {0};
    json_write(json, &body);
    json_decref(json);
    buffer_text(&body, "\n");
    reply_send(request, 200, JSON_FIELD, buffer_span(&body));
}

/* OpenAI's keys, and then Anthropic's. */
static json_t *model_json(const struct name *name)
{
    const struct route_settings *settings = name->route->settings;
    char date[32];
    strftime(date, sizeof date, "%FT%TZ", gmtime(&gateway.started));
    json_t *model = json_pack("{so ss sI ss ss so ss ss}", "id", text_json(name->text), "object", "model", "created",
                              (json_int_t)gateway.started, "owned_by", "gpudoze", "type", "model", "display_name",
                              text_json(name->text), "created_at", date, "state", name->route->state);
    if (!span_is(name->text, settings->name))
        json_object_set_new(model, "alias_of", json_string(settings->name));
    json_auto_t *info = settings->info ? json_loads(settings->info, 0, NULL) : NULL;
    json_object_del(info, "id");
    json_object_update(model, info);
    return model;
}

static void list_models(struct request *request)
{
    json_t *models = json_array();
    size_t count;
    const struct name *names = names_all(&count);
    for (size_t i = 0; i < count; i++)
        if (names[i].route->settings->listed)
            json_array_append_new(models, model_json(&names[i]));
    send_json(request, json_pack("{ss so sb ss? ss?}", "object", "list", "data", models, "has_more", false, "first_id",
                                 json_text(json_array_get(models, 0), "id"), "last_id",
                                 json_text(json_array_get(models, json_array_size(models) - 1), "id")));
}

static json_t *service_json(const struct name *name)
{
    return gateway.owner.describe(name->route);
}

json_t *endpoints_services(void)
{
    json_t *services = json_array();
    const struct route *route;
    TAILQ_FOREACH (route, &routes, link)
        json_array_append_new(services, gateway.owner.describe(route));
    return services;
}

static void list_services(struct request *request)
{
    send_json(request, json_pack("{so}", "services", endpoints_services()));
}

static void send_health(struct request *request)
{
    send_json(request, json_pack("{ss}", "status", "ok"));
}

static void send_metrics(struct request *request)
{
    AUTO(buffer_free) struct buffer body = {0};
    metrics_write(&body);
    reply_send(request, 200, "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n", buffer_span(&body));
}

static void send_page(struct request *request)
{
    AUTO(buffer_free) struct buffer body = {0};
    gateway.owner.write_page(request->query, &body);
    reply_send(request, 200,
               "Content-Type: text/html; charset=utf-8\r\nCache-Control: no-store\r\nReferrer-Policy: no-referrer\r\n",
               buffer_span(&body));
}

static const struct endpoint {
    const char *path;
    void (*answer)(struct request *request);
    json_t *(*describe)(const struct name *name); /* for PATH/NAME */
    bool needs_key;
} endpoints[] = {
    {"/v1/models", list_models, model_json, true},
    {"/models", list_models, model_json, true},
    {"/services", list_services, service_json, true},
    {"/metrics", send_metrics, NULL, true},
    {PAGE_PATH, send_page, NULL, true},
    {"/health", send_health, NULL, false},
    {"", send_health, NULL, false},
};

static bool answer_at(struct request *request, const struct endpoint *endpoint)
{
    if (!span_starts(request->path, endpoint->path) || (endpoint->needs_key && !request->admitted))
        return false;
    struct span rest = span_from(request->path, strlen(endpoint->path));
    if (!rest.size || span_is(rest, "/")) {
        endpoint->answer(request);
        return true;
    }
    if (!endpoint->describe || *rest.bytes != '/')
        return false;
    const struct name *name = name_find_encoded(span_from(rest, 1), false);
    if (name)
        send_json(request, endpoint->describe(name));
    else
        endpoints_refuse_name(request, span_from(rest, 1));
    return true;
}

bool endpoints_answer(struct request *request)
{
    bool reads = (request_is(request, HTTP_GET) || request_is(request, HTTP_HEAD)) && !request->upgrade;
    for (size_t i = 0; reads && i < COUNT(endpoints); i++)
        if (answer_at(request, &endpoints[i]))
            return true;
    if (request->admitted)
        return false;
    access_refuse(request);
    return true;
}
