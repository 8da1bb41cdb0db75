/*
 * With arguments, makes calls that name paths and addresses. It opens no socket, so none is
 * reached.
 *
 *   toucher [FROM TO PATH]
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

enum { PAGE = 4096 };

static const char far_away[2][PAGE]
    __attribute__((aligned(PAGE))) = {"/not/yet/in/memory", "/bin/true"};

int main(int count, char **arguments)
{
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons(4444)};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons(53)};
    struct sockaddr_un local = {AF_UNIX, "\0hidden"};
    struct msghdr message = {.msg_name = &local, .msg_namelen = sizeof local};
    inet_pton(AF_INET, "192.0.2.7", &four.sin_addr);
    inet_pton(AF_INET6, "2001:db8::7", &six.sin6_addr);
    madvise((void *)far_away, sizeof far_away, MADV_DONTNEED);
    if (count != 4)
        return 0;
    syscall(SYS_renameat2, AT_FDCWD, arguments[1], AT_FDCWD, arguments[2], 0);
    syscall(SYS_openat, AT_FDCWD, arguments[3], O_RDONLY);
    syscall(SYS_openat, AT_FDCWD, far_away[0], O_RDONLY);
    connect(-1, (struct sockaddr *)&four, sizeof four);
    sendto(-1, "", 0, 0, (struct sockaddr *)&six, sizeof six);
    sendmsg(-1, &message, 0);
    madvise((void *)far_away, sizeof far_away, MADV_DONTNEED);
    execv(far_away[1], arguments);
    return 1;
}
