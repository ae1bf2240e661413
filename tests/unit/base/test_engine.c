#include "base/engine.h"
#include "unit.h"

static struct arena *arena;

static struct words *split(const char *text)
{
    static struct words words;
    words = (struct words){0};
    assert_int_equal(words_split(text, arena, &words, &(struct error){0}), 0);
    return &words;
}

TEST(options_can_be_put_after_run_however_the_engine_is_called)
{
    /* Each is split where our options belong. */
    static const struct {
        const char *engine, *run;
    } commands[] = {
        {"docker", "run"},
        {"podman", "container run"},
        {"/usr/local/bin/docker", "run"},
        {"docker -D --context run", "run"},
        {"docker -H unix:///run/docker.sock --tlsverify", "container run"},
        {"docker -Hunix:///run/docker.sock -l=debug", "run"},
        {"podman --root /srv/run --runtime=runc --transient-store", "run"},
        {"podman -r", "run"},
        {"DOCKER_HOST=unix:///x A=b docker", "run"},
        {"sudo docker", "run"},
        {"/usr/bin/sudo -nE podman", "run"},
        {"sudo -u models -g docker docker", "run"},
        {"sudo --user models --preserve-env -- podman", "run"},
        {"sudo --preserve-env=HF_TOKEN A=b env -i -u DISPLAY B=c docker", "run"},
    };
    for (size_t i = 0; i < COUNT(commands); i++) {
        char text[200];
        snprintf(text, sizeof text, "%s %s --rm --gpus all image run --it", commands[i].engine, commands[i].run);
        size_t prefix = split(commands[i].engine)->count, options = prefix + split(commands[i].run)->count;
        if (engine_prefix(split(text)) != prefix || engine_options(split(text)) != options ||
            engine_image(split(text)) != options + 3)
            fail_msg("misread: %s", text);
    }
}

TEST(other_commands_run_no_container)
{
    static const char *const commands[] = {
        "docker",
        "sudo",
        "sudo -u",
        "env A=b",
        "docker --context",
        "docker container",
        "docker --context run ps",
        "docker exec box run",
        "docker compose run -d web",
        "docker-compose run web",
        "docker --help",
        "sudo -u docker run",
        "uv run -d docker",
        "python docker run",
        "sh -c 'docker run -d image'",
    };
    for (size_t i = 0; i < COUNT(commands); i++)
        if (engine_prefix(split(commands[i])) || engine_unfollowable(split(commands[i])))
            fail_msg("taken for a container: %s", commands[i]);
    assert_int_equal(engine_prefix(&(struct words){0}), 0);
}

static const char *or_none(const char *option)
{
    return option ? option : "none";
}

TEST(the_options_that_lose_a_container_are_found_up_to_its_image)
{
    static const struct {
        const char *options, *unfollowable, *untraceable;
    } cases[] = {
        {"", "none", "none"},
        {"--name", "none", "none"},
        {"--rm --gpus all -p 8000:8000 image", "none", "none"},
        {"-d image", "-d", "none"},
        {"-itd image", "-itd", "none"},
        {"-dp 80:80 image", "-dp", "none"},
        {"-ip 80:80 --detach image", "--detach", "none"},
        {"--detach=1 image", "--detach=1", "none"},
        {"--init --tls-verify --unsetenv-all --read-only-tmpfs --use-api-socket -d image", "-d", "none"},
        {"--shm-size=1g -e A=b -v/data:/data -d image", "-d", "none"},
        {"--cidfile id image", "--cidfile", "--cidfile"},
        {"-d --cidfile=id image", "-d", "--cidfile=id"},
        {"--restart unless-stopped image", "--restart", "--restart"},
        {"--detach=false -d=false image", "none", "none"},
        {"--detach-keys ctrl-d -edebug -w/data -udaemon image", "none", "none"},
        {"--entrypoint -d image", "none", "none"},
        {"image -d --cidfile id", "none", "none"},
        {"--rm --disable-content-trust image --restart", "none", "none"},
        {"--rootfs /srv/root server -d", "none", "none"},
        {"-- image -d", "none", "none"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        char text[200];
        snprintf(text, sizeof text, "sudo docker -D run %s", cases[i].options);
        assert_string_equal(or_none(engine_unfollowable(split(text))), cases[i].unfollowable);
        assert_string_equal(or_none(engine_untraceable(split(text))), cases[i].untraceable);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_can_be_put_after_run_however_the_engine_is_called),
        cmocka_unit_test(other_commands_run_no_container),
        cmocka_unit_test(the_options_that_lose_a_container_are_found_up_to_its_image),
    };
    arena = arena_create();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
