/* What the gateway's and the services' keys set. */
#include "fixture.h"
#include "texts.h"

/* The keys are those of a map in braces. */
static const struct service_settings *service_with(const char *keys)
{
    AUTO(buffer_free) struct buffer text = {0};
    buffer_printf(&text, "services: {a: {<<: {cmd: serve}, %s}}", keys);
    accept_text(buffer_string(&text));
    return config.services;
}

TEST(the_gateway_runs_only_if_it_is_asked_for_and_then_on_loopback)
{
    accept_text("turn: 1s");
    assert_int_equal(config.gateway.port_count, 0);
    accept_text("services:");
    assert_int_equal(config.gateway.port_count, 1);
    assert_string_equal(address_text(&config.gateway.ports->address), "127.0.0.1:8080");
    assert_true(config.gateway.client_timeout == 30 * SECOND && config.gateway.ping_after == 15 * SECOND);
    assert_true(config.gateway.max_body == 1024 * GIB && !config.gateway.cert && !config.gateway.api_keys.count);
}

TEST(each_key_of_the_gateway_sets_its_own_field)
{
    accept_text("listen: 0.0.0.0:9\napi_keys: [a, 1234]\norigins: https://a.example/, *\nclient_timeout: 3s\n"
                "ping_after: never\nmax_body: 2M\nspool_dir: /\ntls: none\n");
    const struct gateway_settings *gateway = &config.gateway;
    assert_string_equal(address_text(&gateway->ports->address), "0.0.0.0:9");
    assert_contains(gateway->ports->origin, "config.yaml, line 1: listen");
    assert_words(gateway->api_keys, "a|1234");
    assert_words(gateway->origins, "https://a.example|*");
    assert_true(gateway->client_timeout == 3 * SECOND && gateway->ping_after == NEVER && gateway->max_body == 2 * MIB);
    assert_string_equal(gateway->spool_dir, "/");
}

TEST(a_service_has_the_documented_defaults)
{
    const struct service_settings *service = service_with("");
    const struct route_settings *route = &service->route;
    assert_true(service->start_timeout == 2 * MINUTE && service->grace == 30 * SECOND &&
                service->stop_timeout == 10 * SECOND);
    assert_true(route->idle == 10 * SECOND && service->freeze_after == 10 * MINUTE && service->stop_after == NEVER);
    assert_true(service->max_wait == 5 * SECOND && !service->min_stay && !service->may_stop && !service->at_boot);
    assert_true(!service->scale.min && service->scale.max == 1 && service->scale.queue_depth == 4 &&
                service->scale.cooldown == MINUTE);
    assert_true(route->concurrency == 256 && route->queue == 1024 && route->queue_timeout == 10 * MINUTE);
    assert_true(route->listed && !route->ready && !route->slo && !route->batch.max_size &&
                route->response_timeout == NEVER);
    assert_true(!service->memory && !service->terms.gpus && !service->address.size && !service->port.address.size);
}

TEST(each_key_of_a_process_sets_its_own_field)
{
    const struct service_settings *service = service_with(
        "cmd: 'a --port ${PORT}', env: {A: 1, B: ''}, dir: /, address: 9000, start: boot, start_timeout: 1s, "
        "grace: 2s, stop_cmd: [kill, '${PID}'], stop_timeout: 3s, idle: 4s, freeze_after: 5s, stop_after: 6s, "
        "may_stop: yes, memory: 7G, gpus: 2, max_wait: 8s, min_stay: 9s");
    assert_words(service->cmd, "a|--port|${PORT}");
    assert_words(service->env, "A=1|B=");
    assert_words(service->stop_cmd, "kill|${PID}");
    assert_string_equal(service->dir, "/");
    assert_string_equal(address_text(&service->address), "127.0.0.1:9000");
    assert_true(service->at_boot && service->may_stop && service->memory == 7 * GIB && service->terms.gpus == 2);
    assert_true(service->start_timeout == SECOND && service->grace == 2 * SECOND &&
                service->stop_timeout == 3 * SECOND);
    assert_true(service->route.idle == 4 * SECOND && service->freeze_after == 5 * SECOND &&
                service->stop_after == 6 * SECOND);
    assert_true(service->max_wait == 8 * SECOND && service->min_stay == 9 * SECOND);
}

TEST(each_key_of_a_route_sets_its_own_field)
{
    const struct route_settings *route =
        &service_with(
             "ready: /up, aliases: [b, c d], model: org/m, listed: false, info: {size: 7}, strip_params: 'x, y', "
             "set_params: {t: 0.7, u: [a]}, variants: {'a:cold': {t: 0}}, concurrency: 2, queue: 3, queue_timeout: 4s, "
             "response_timeout: 5s, passive: ['*.js', /s], passive_agents: curl")
             ->route;
    assert_string_equal(route->name, "a");
    assert_string_equal(route->ready, "/up");
    assert_string_equal(route->model, "org/m");
    assert_string_equal(route->info, "{\"size\":7}");
    assert_words(route->aliases, "b|c d");
    assert_words(route->strip_params, "x|y");
    assert_words(route->set_params.keys, "t|u");
    assert_words(route->set_params.members, "\"t\":0.7|\"u\":[\"a\"]");
    assert_string_equal(route->variants.items->name, "a:cold");
    assert_words(route->variants.items->params.members, "\"t\":0");
    assert_words(route->passive, "*.js|/s");
    assert_words(route->passive_agents, "curl");
    assert_true(!route->listed && route->concurrency == 2 && route->queue == 3);
    assert_true(route->queue_timeout == 4 * SECOND && route->response_timeout == 5 * SECOND);
}

TEST(a_port_of_its_own_is_listed_for_the_gateway)
{
    assert_string_equal(service_with("listen: 9001, protocol: tcp, greets: true")->route.ready, "");
    const struct port *port = &config.gateway.ports[1];
    assert_true(config.gateway.port_count == 2 && port->raw && port->greets && address_port(&port->address) == 9001);
    assert_string_equal(port->service, "a");
    assert_false(config.services->route.listed);
}

TEST(replicas_and_batches_have_a_short_form_and_a_long_one)
{
    const struct scale_settings *scale = &service_with("replicas: 3")->scale;
    assert_true(scale->min == 3 && scale->max == 3);
    scale = &service_with("replicas: {min: 2}")->scale;
    assert_true(scale->min == 2 && scale->max == 2);
    scale = &service_with("replicas: {max: 64, queue_depth: 7, cooldown: 2s}, slo: {P95: 3s}")->scale;
    assert_true(!scale->min && scale->max == 64 && scale->queue_depth == 7 && scale->cooldown == 2 * SECOND);
    assert_true(config.services->route.slo == 3 * SECOND && scale->late_share > 0.049 && scale->late_share < 0.051);

    const struct batch_settings *batch = &service_with("batch: true")->route.batch;
    assert_true(batch->max_size == 32 && batch->max_wait == 2 * MILLISECOND && !batch->path);
    assert_int_equal(service_with("batch: 8")->route.batch.max_size, 8);
    batch = &service_with("batch: {max_size: 5, max_wait: 0, path: /e, input: i, output: .}")->route.batch;
    assert_true(batch->max_size == 5 && !batch->max_wait);
    assert_words((struct words){3, (const char *[]){batch->path, batch->input, batch->output, NULL}}, "/e|i|.");
}

TEST(defaults_apply_wherever_they_stand_and_can_be_undone)
{
    accept_text(
        "services:\n"
        "  a: {env: [B=2], idle: 2s, batch: none, slo: none, stop_after: never, gpus: all}\n"
        "  b:\n"
        "defaults: {cmd: serve, env: {A: 1}, idle: 1s, batch: true, slo: {p99: 1s}, stop_after: 1h, gpus: 1}\n");
    const struct service_settings *a = &config.services[0], *b = &config.services[1];
    assert_words(a->env, "A=1|B=2");
    assert_words(b->env, "A=1");
    assert_true(a->route.idle == 2 * SECOND && !a->route.batch.max_size && !a->route.slo && a->stop_after == NEVER &&
                !a->terms.gpus);
    assert_true(b->route.idle == SECOND && b->route.batch.max_size && b->route.slo && b->stop_after == 60 * MINUTE &&
                b->terms.gpus);
}

TEST(a_merge_gives_way_to_the_maps_own_keys_and_to_earlier_merges)
{
    accept_text("x-first: &first {idle: 1s, grace: 1s}\n"
                "x-second: &second {cmd: &cmd serve, grace: 2s, min_stay: 2s}\n"
                "services:\n"
                "  a: &a\n"
                "    idle: 3s\n"
                "    <<: [*first, *second]\n"
                "  b: {<<: *a, stop_cmd: *cmd, info: {'<<': 1}}\n");
    const struct service_settings *b = &config.services[1];
    assert_true(b->route.idle == 3 * SECOND && b->grace == SECOND && b->min_stay == 2 * SECOND);
    assert_words(b->stop_cmd, "serve");
    assert_string_equal(b->route.info, "{\"<<\":1}");
}

TEST(every_way_to_type_a_command_and_its_variables_gives_the_same)
{
    static const char *const texts[] = {
        "  cmd: s -m 'a b' --port ${PORT} # here\n  env: {A: '0,1', B: x y}\n",
        "  cmd: s -m \"a b\"\n    --port ${PORT}\n  env:\n    A: 0,1\n    B: x y\n",
        "  cmd: |\r\n    s -m 'a b' \\\r\n    # -v\r\n      --port ${PORT}\r\n  env: [\"A=0,1\", B=x y]\r\n",
        "  CMD: >\n    s -m 'a b' \\\n    --port ${PORT}\n  Env:\n  - A=0,1\n  - B=x y\n",
        "  cmd: [s, -m, a b, --port, '${PORT}']\n  env: A=0,1 B='x y'\n",
        "  cmd:\n  - s\n  - -m\n  - a b\n  - --port\n  - ${PORT}\n  env: |\n    A=0,1\n    B=\"x y\"\n",
    };
    for (size_t i = 0; i < COUNT(texts); i++) {
        AUTO(buffer_free) struct buffer text = {0};
        buffer_printf(&text, "services:\n a:\n%s", texts[i]);
        accept_text(buffer_string(&text));
        assert_words(config.services->cmd, "s|-m|a b|--port|${PORT}");
        assert_words(config.services->env, "A=0,1|B=x y");
    }
}

TEST(a_variable_stays_within_its_word_and_works_in_any_value)
{
    setenv("SPACED", "a 'b", 1);
    setenv("SEVEN", "7", 1);
    setenv("WHEN", "never", 1);
    accept_text("services:\n a:\n  cmd: s ${env.SPACED}\n  env: [\"A=${env.SEVEN}\"]\n  idle: ${env.SEVEN}s\n"
                "  freeze_after: ${env.WHEN}\n  set_params:\n   n: ${env.SEVEN}\n   s: ['${env.SEVEN}']\n");
    assert_words(config.services->cmd, "s|a 'b");
    assert_words(config.services->env, "A=7");
    assert_words(config.services->route.set_params.members, "\"n\":7|\"s\":[\"7\"]");
    assert_true(config.services->route.idle == 7 * SECOND && config.services->freeze_after == NEVER);
}

TEST(parameters_have_the_types_that_yaml_gives_them)
{
    static const char *const cases[][2] = {
        {"-1", "-1"},
        {"+5", "5"},
        {"010", "10"},
        {"0x1f", "31"},
        {"0o17", "15"},
        {".5", "0.5"},
        {"1e3", "1000.0"},
        {"True", "true"},
        {"~", "null"},
        {"no", "\"no\""},
        {"'1'", "\"1\""},
        {"!!str 1", "\"1\""},
        {"!!int '1'", "1"},
        {"1.2.3", "\"1.2.3\""},
        {"nan", "\"nan\""},
        {"1e999", "\"1e999\""},
        {"0o", "\"0o\""},
        {"e", "\"e\""},
        {"9007199254740993", "9007199254740993"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        char keys[100];
        snprintf(keys, sizeof keys, "set_params: {k: %s}", cases[i][0]);
        assert_string_equal(service_with(keys)->route.set_params.members.items[0] + strlen("\"k\":"), cases[i][1]);
    }
}

TEST(only_what_a_running_server_cannot_follow_changes_the_fingerprint)
{
    static const char *const restarting[] = {"",           "cmd: other",    "cmd: [ser, ve]",  "cmd: serve A=1",
                                             "env: A=1",   "stop_cmd: A=1", "dir: /",          "address: 9000",
                                             "memory: 1G", "gpus: 1",       "stop_timeout: 1s"};
    uint64_t prints[COUNT(restarting)];
    for (size_t i = 0; i < COUNT(restarting); i++) {
        prints[i] = service_with(restarting[i])->fingerprint;
        for (size_t other = 0; other < i; other++)
            assert_int_not_equal(prints[i], prints[other]);
    }
    assert_int_equal(service_with("cmd: [serve], idle: 1s, aliases: b, replicas: 2, ready: /up")->fingerprint,
                     prints[0]);
}

TEST(those_who_do_not_serve_need_neither_the_variables_nor_the_files)
{
    assert_refused("turn: 3s\ntls: {cert: /absent, key: /absent}\nservices: {a: {cmd: '${env.UNSET}'}}", "tls");
    assert_int_equal(config_read(&(struct config_source){scratch_path("config.yaml"), NULL, false}, &config, &err), 0);
    assert_true(config.policy.turn == 3 * SECOND && !config.service_count);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_gateway_runs_only_if_it_is_asked_for_and_then_on_loopback),
        cmocka_unit_test(each_key_of_the_gateway_sets_its_own_field),
        cmocka_unit_test(a_service_has_the_documented_defaults),
        cmocka_unit_test(each_key_of_a_process_sets_its_own_field),
        cmocka_unit_test(each_key_of_a_route_sets_its_own_field),
        cmocka_unit_test(a_port_of_its_own_is_listed_for_the_gateway),
        cmocka_unit_test(replicas_and_batches_have_a_short_form_and_a_long_one),
        cmocka_unit_test(defaults_apply_wherever_they_stand_and_can_be_undone),
        cmocka_unit_test(a_merge_gives_way_to_the_maps_own_keys_and_to_earlier_merges),
        cmocka_unit_test(every_way_to_type_a_command_and_its_variables_gives_the_same),
        cmocka_unit_test(a_variable_stays_within_its_word_and_works_in_any_value),
        cmocka_unit_test(parameters_have_the_types_that_yaml_gives_them),
        cmocka_unit_test(only_what_a_running_server_cannot_follow_changes_the_fingerprint),
        cmocka_unit_test(those_who_do_not_serve_need_neither_the_variables_nor_the_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
