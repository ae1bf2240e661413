#include "fixture.h"

static const struct cards cards = {.count = 3,
                                   .items = {{.uuid = "GPU-aa", .total = 16 * GIB},
                                             {.uuid = "GPU-bb", .total = 16 * GIB},
                                             {.uuid = "GPU-cc", .total = 16 * GIB}}};
struct config config;
struct error err;

int read_path(const char *path)
{
    return config_read(&(struct config_source){path, &cards, true}, &config, &err);
}

int read_bytes(const void *bytes, size_t size)
{
    FILE *file = fopen(scratch_path("config.yaml"), "w");
    assert_true(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
    config_free(&config);
    config = (struct config){.drain_timeout = -1};
    return read_path(scratch_path("config.yaml"));
}

void accept_bytes(const void *bytes, size_t size)
{
    if (read_bytes(bytes, size) < 0)
        fail_msg("%s", err.text);
}

void accept_text(const char *text)
{
    accept_bytes(text, strlen(text));
}

void assert_refused(const char *text, const char *reason)
{
    if (read_bytes(text, strlen(text)) == 0)
        fail_msg("accepted: %.100s", text);
    assert_contains(err.text, reason);
    assert_contains(err.text, "config.yaml");
    assert_int_equal(config.drain_timeout, -1);
}
