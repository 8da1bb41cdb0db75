/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "wire.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_NAME "ebph-reports.sock"

union room_for_a_file {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

char *wire_folder(const char *root)
{
    root = root ? root : secure_getenv("EBPH_ROOT");
    root = root && *root ? root : "/";
    char *folder, *here = *root == '/' ? NULL : getcwd(NULL, 0);
    int length = asprintf(&folder, "%s/%s/run", here ? here : "", root);
    free(here);
    return length < 0 ? NULL : folder;
}

static void close_keeping_errno(int file)
{
    int error = errno;
    close(file);
    errno = error;
}

int wire_connect(const char *folder)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int room = sizeof address.sun_path, opened = -1;
    if (snprintf(address.sun_path, room, "%s/" SOCKET_NAME, folder) >= room) {
        if ((opened = open(folder, O_PATH | O_CLOEXEC)) < 0)
            return -1;
        snprintf(address.sun_path, room, "/proc/self/fd/%d/" SOCKET_NAME, opened);
    }
    int end = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (end >= 0 && connect(end, (struct sockaddr *)&address, sizeof address)) {
        close_keeping_errno(end);
        end = -1;
    }
    if (opened >= 0)
        close_keeping_errno(opened);
    return end;
}

bool wire_send(int socket, struct notice notice, const struct chunk *chunk, int file)
{
    union room_for_a_file control = {{CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS}};
    struct iovec parts[2] = {{&notice, sizeof notice}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    notice.version = WIRE_VERSION;
    if (chunk)
        parts[1] = (struct iovec){(void *)chunk->bytes, chunk->size};
    if (file >= 0) {
        memcpy(CMSG_DATA(&control.header), &file, sizeof file);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

int wire_receive(int socket, struct notice *notice, struct chunk *chunk, int *file)
{
    union room_for_a_file control;
    struct iovec parts[2] = {{notice, sizeof *notice}};
    if (chunk)
        parts[1] = (struct iovec){chunk->bytes, sizeof chunk->bytes};
    /* Exactly one descriptor's room, so that the kernel closes any more. */
    struct msghdr message = {.msg_iov = parts,
                             .msg_iovlen = 2,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof *file)};
    *file = -1;
    ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0) /* a reset comes before what the other end had sent */
        return errno == EAGAIN || errno == EINTR || errno == ECONNRESET ? 0 : -1;
    if (message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(file, CMSG_DATA(&control.header), sizeof *file);
    if (size < (ssize_t)sizeof *notice || notice->version != WIRE_VERSION) {
        if (*file >= 0)
            close(*file);
        return -1;
    }
    notice->channel[EBPH_LONGEST_CHANNEL] = 0;
    if (chunk) {
        chunk->size = size - sizeof *notice;
        chunk->at = 0;
    }
    return 1;
}
