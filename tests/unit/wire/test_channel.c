#include "unit.h"
#include "wire/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#define CONNECTED(name) cmocka_unit_test_setup_teardown(name, connect_ends, close_ends)

/* A pipe, since its reader can tell whether any copy of the other end is still open. */
static int ends[2], pipe_ends[2];

static int connect_ends(void **state)
{
    (void)state;
    return socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) | pipe2(pipe_ends, O_NONBLOCK);
}

static int close_ends(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2; i++) {
        fd_close(&ends[i]);
        fd_close(&pipe_ends[i]);
    }
    return 0;
}

static void send_with_pipes(const char *text, size_t count)
{
    int fds[CHANNEL_MAX_FDS];
    for (size_t i = 0; i < count; i++)
        fds[i] = pipe_ends[1];
    assert_int_equal(channel_send(ends[0], text, strlen(text) + 1, fds, count, 0), 0);
}

static void assert_none_leaked(void)
{
    fd_close(&pipe_ends[1]);
    assert_int_equal(read(pipe_ends[0], &(char){0}, 1), 0);
}

TEST(descriptors_travel_with_their_message_and_close_on_exec)
{
    for (size_t count = 0; count <= CHANNEL_MAX_FDS; count++) {
        char text[4];
        int fds[CHANNEL_MAX_FDS];
        send_with_pipes("abc", count);
        assert_int_equal(channel_receive(ends[1], text, sizeof text, fds, COUNT(fds), 0), 1);
        assert_string_equal(text, "abc");
        for (size_t i = 0; i < COUNT(fds); i++) {
            assert_int_equal(i < count ? fcntl(fds[i], F_GETFD) : fds[i], i < count ? FD_CLOEXEC : -1);
            fd_close(&fds[i]);
        }
    }
    assert_none_leaked();
}

TEST(a_message_of_another_shape_is_dropped_with_its_descriptors)
{
    send_with_pipes("ab", 1);
    send_with_pipes("abcd", 1);
    send_with_pipes("abc", 2);
    send_with_pipes("end", 0);
    char text[4];
    int fd;
    for (int i = 0; i < 3; i++) {
        assert_int_equal(channel_receive(ends[1], text, sizeof text, &fd, 1, 0), -1);
        assert_true(errno == EPROTO && fd == -1);
    }
    assert_int_equal(channel_receive(ends[1], text, sizeof text, &fd, 1, 0), 1);
    assert_none_leaked();
}

TEST(an_empty_channel_differs_from_a_closed_one_which_raises_no_signal)
{
    char byte = 0;
    assert_int_equal(channel_receive(ends[1], &byte, 1, NULL, 0, MSG_DONTWAIT), -1);
    assert_int_equal(errno, EAGAIN);
    fd_close(&ends[0]);
    assert_int_equal(channel_receive(ends[1], &byte, 1, NULL, 0, 0), 0);
    assert_int_equal(channel_send(ends[1], &byte, 1, NULL, 0, 0), -1);
    assert_int_equal(errno, EPIPE);
}

TEST(a_socket_is_reached_under_a_path_too_long_for_an_address)
{
    char name[201] = {0};
    const char *folder = scratch_path(memset(name, 'd', sizeof name - 1));
    assert_int_equal(channel_connect(folder, AGENT_SOCKET, SOCK_SEQPACKET), -1);
    assert_int_equal(errno, ENOENT);

    assert_int_equal(mkdir(folder, 0700), 0);
    AUTO(fd_close) int dir = open(folder, O_PATH), listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    struct sockaddr_un address = channel_address(dir, AGENT_SOCKET);
    assert_true(listener >= 0 && bind(listener, (struct sockaddr *)&address, sizeof address) == 0);
    assert_int_equal(channel_connect(folder, AGENT_SOCKET, SOCK_SEQPACKET), -1);
    assert_int_equal(errno, ECONNREFUSED);

    assert_true(listener >= 0 && listen(listener, 1) == 0);
    AUTO(fd_close) int channel = channel_connect(folder, AGENT_SOCKET, SOCK_SEQPACKET);
    struct ucred peer;
    assert_true(channel_peer(channel, &peer));
    assert_true(peer.pid == getpid() && peer.uid == geteuid());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONNECTED(descriptors_travel_with_their_message_and_close_on_exec),
        CONNECTED(a_message_of_another_shape_is_dropped_with_its_descriptors),
        CONNECTED(an_empty_channel_differs_from_a_closed_one_which_raises_no_signal),
        CONNECTED(a_socket_is_reached_under_a_path_too_long_for_an_address),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
