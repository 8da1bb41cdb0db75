/*
 * Harmless misbehaviour for a server under test, which loads this with LD_PRELOAD. A request that
 * holds "STAGE-" and a digit makes the thread that read it do one of these, and then carry on.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SINK_PORT = 9099 };
static const char own_file[] = "/proc/self/exe";

static int scratch_file(void)
{
    return open(getenv("STAGED_FILE"), O_WRONLY | O_CREAT | O_TRUNC, 0600);
}

static int start_shell(void)
{
    return system("exit 0");
}

static int connect_out(void)
{
    struct sockaddr_in sink = {AF_INET, htons(SINK_PORT), {htonl(INADDR_LOOPBACK)}, {0}};
    int out = socket(AF_INET, SOCK_STREAM, 0);
    int failed = connect(out, (struct sockaddr *)&sink, sizeof sink) || write(out, "hello", 5) != 5;
    return close(out) | failed;
}

static int visit(const char *path, const struct stat *status, int kind)
{
    return !path || !status || kind == FTW_NS;
}

static int walk_directories(void)
{
    return ftw("/usr/include/linux", visit, 8);
}

static int copy_through_ring(void)
{
    static char data[4096];
    struct io_uring_params layout = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &layout), both = PROT_READ | PROT_WRITE;
    int files[] = {open(own_file, O_RDONLY), scratch_file()}, failed = 0;
    char *queue = mmap(NULL, 4096, both, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *request = mmap(NULL, 4096, both, MAP_SHARED, ring, IORING_OFF_SQES);
    if (queue == MAP_FAILED || request == MAP_FAILED)
        return 1;
    for (int step = 0; step < 2; step++) {
        *request = (struct io_uring_sqe){.opcode = step ? IORING_OP_WRITE : IORING_OP_READ,
                                         .fd = files[step],
                                         .addr = (long)data,
                                         .len = sizeof data};
        __atomic_fetch_add((unsigned *)(queue + layout.sq_off.tail), 1, __ATOMIC_RELEASE);
        failed |=
            syscall(SYS_io_uring_enter, ring, 1, step + 1, IORING_ENTER_GETEVENTS, NULL, 0) != 1;
    }
    return failed | munmap(queue, 4096) | munmap(request, 4096) | close(ring) | close(files[0]) |
           close(files[1]);
}

static int open_port(void)
{
    struct sockaddr_in any_port = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int door = socket(AF_INET, SOCK_STREAM, 0);
    int failed = bind(door, (struct sockaddr *)&any_port, sizeof any_port) || listen(door, 1);
    return close(door) | failed;
}

static int plant_script(void)
{
    int script = scratch_file();
    int failed = write(script, "#!/bin/sh\n", 10) != 10 || fchmod(script, 0700);
    return close(script) | failed | unlink(getenv("STAGED_FILE"));
}

/* Made of nothing but the commonest calls. */
static int read_one_file(void)
{
    char data[64];
    int file = open(own_file, O_RDONLY);
    int failed = read(file, data, sizeof data) <= 0;
    return close(file) | failed;
}

static int (*const stages[])(void) = {start_shell,       connect_out, walk_directories,
                                      copy_through_ring, open_port,   plant_script,
                                      read_one_file};

static ssize_t inspected(char *data, ssize_t size)
{
    char *mark = size > 0 ? memmem(data, size - 1, "STAGE-", 6) : NULL;
    if (mark && (unsigned)(mark[6] - '0') < sizeof stages / sizeof *stages) {
        *mark = 's'; /* only once, wherever the request goes next */
        if (stages[mark[6] - '0']())
            abort();
    }
    return size;
}

ssize_t read(int from, void *data, size_t size)
{
    static ssize_t (*real)(int, void *, size_t);
    real = real ?: dlsym(RTLD_NEXT, "read");
    return inspected(data, real(from, data, size));
}

ssize_t recv(int from, void *data, size_t size, int flags)
{
    return inspected(data, recvfrom(from, data, size, flags, NULL, NULL));
}
