#include "wire/channel.h"

#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

union fd_buffer {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(CHANNEL_MAX_FDS * sizeof(int))];
};

int channel_send(int channel, const void *message, size_t size, const int *fds, size_t fd_count, int flags)
{
    union fd_buffer control = {.bytes = {0}};
    struct msghdr header = {.msg_iov = &(struct iovec){(void *)message, size}, .msg_iovlen = 1};
    if (fd_count) {
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), fds, fd_count * sizeof(int));
    }
    return TEMP_FAILURE_RETRY(sendmsg(channel, &header, flags | MSG_NOSIGNAL)) < 0 ? -1 : 0;
}

int channel_receive(int channel, void *message, size_t size, int *fds, size_t fd_count, int flags)
{
    for (size_t i = 0; i < fd_count; i++)
        fds[i] = -1;
    union fd_buffer control;
    struct msghdr header = {.msg_iov = &(struct iovec){message, size},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    ssize_t length = TEMP_FAILURE_RETRY(recvmsg(channel, &header, flags | MSG_CMSG_CLOEXEC));
    if (length < 0)
        return -1;

    int received[CHANNEL_MAX_FDS];
    size_t count = 0;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(received, CMSG_DATA(rights), count * sizeof(int));
    }
    bool whole = (size_t)length == size && !(header.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) && count <= fd_count;
    for (size_t i = 0; i < count; i++) {
        if (whole)
            fds[i] = received[i];
        else
            close(received[i]);
    }
    if (whole || length == 0)
        return whole;
    errno = EPROTO;
    return -1;
}

struct sockaddr_un channel_address(int dir_fd, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", dir_fd, name);
    return address;
}

bool channel_peer(int channel, struct ucred *peer)
{
    return getsockopt(channel, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof *peer}) == 0;
}

int channel_connect(const char *dir, const char *name, int type)
{
    AUTO(fd_close) int dir_fd = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0)
        return -1;
    AUTO(fd_close) int channel = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = channel_address(dir_fd, name);
    struct ucred peer;
    if (channel < 0 || connect(channel, (struct sockaddr *)&address, sizeof address) < 0 ||
        !channel_peer(channel, &peer))
        return -1;
    /* A container's user is not the host's, and no stranger can have put a socket at its root. */
    if (peer.uid != 0 && peer.uid != geteuid() && strcmp(dir, CONTAINER_DIR) != 0) {
        errno = EPERM;
        return -1;
    }
    return fd_steal(&channel);
}
