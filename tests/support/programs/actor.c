/*
 * A stand-in for a service. It carries out one step for each line of its input, whose words are
 * separated by tabs, and answers each with errno, or 0.
 *
 *   read PATH | write PATH | empty PATH | openat2 PATH | read32 PATH | uring PATH | accounts
 *   rename A B | link A B | symlink A B | unlink PATH | mkdir PATH | chmod PATH MODE | copy A B
 *   many PATTERN COUNT    creates and deletes COUNT files; a %d in the pattern is random
 *   run PROGRAM ...  | memfd PROGRAM | shell PORT, which gives sh a connection as its input
 *   listen PORT | accept | connect ADDRESS PORT | udp ADDRESS PORT | sendmsg ADDRESS PORT
 *   unix PATH | ptrace | raw | namespace | setuid UID | chdir PATH | chroot PATH
 *   call NUMBER ...       makes these system calls, with arguments that do nothing
 *   list FOLDER
 *   run_or_complain PROGRAM   makes calls of its own if the program fails
 *   fork                  a child takes the following steps, until `exit`
 *   nudge                 sends its parent SIGWINCH
 *   become ACTOR          another copy of this program takes them, in this process
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/openat2.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LONGEST_LINE = 16384, MOST_WORDS = 16, OPEN_32 = 5 };

static int listener = -1, by_message, was_killed;

static int closed(int descriptor)
{
    return descriptor < 0 ? -1 : close(descriptor);
}

static int copy_into(int target, const char *path)
{
    int source = open(path, O_RDONLY);
    while (source >= 0 && sendfile(target, source, NULL, 1 << 20) > 0) {
    }
    return closed(source);
}

static int open_32(const char *path)
{
#ifdef __x86_64__
    char *low =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    long result = OPEN_32;
    strcpy(low, path);
    __asm__ volatile("int $0x80"
                     : "+a"(result)
                     : "b"(low), "c"(O_RDONLY)
                     : "r8", "r9", "r10", "r11", "memory");
    errno = -result;
    return result;
#else
    return open(path, O_RDONLY);
#endif
}

static int open_by_ring(const char *path)
{
    struct io_uring_params params = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &params), access = PROT_READ | PROT_WRITE;
    char *queue = mmap(NULL, 4096, access, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(NULL, 4096, access, MAP_SHARED, ring, IORING_OFF_SQES);
    if (queue == MAP_FAILED || entry == MAP_FAILED)
        return -1;
    *entry = (struct io_uring_sqe){.opcode = IORING_OP_OPENAT, .fd = AT_FDCWD, .addr = (long)path};
    *(unsigned *)(queue + params.sq_off.tail) = 1;
    syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0);
    int result = ((struct io_uring_cqe *)(queue + params.cq_off.cqes))->res;
    close(ring);
    errno = -result;
    return result;
}

static int many(const char *pattern, long count)
{
    char path[4096];
    for (; count; count--) {
        snprintf(path, sizeof path, pattern, rand(), rand());
        char *slash = strrchr(path, '/');
        *slash = 0;
        int has_own_folder = !mkdir(path, 0700);
        *slash = '/';
        if (closed(open(path, O_WRONLY | O_CREAT, 0600)) || unlink(path))
            return -1;
        *slash = 0;
        if (has_own_folder)
            rmdir(path);
    }
    return 0;
}

static int ended(pid_t child)
{
    int status = 0;
    waitpid(child, &status, 0);
    was_killed = WIFSIGNALED(status);
    errno = WEXITSTATUS(status);
    return errno ? -1 : 0;
}

/* A program of NULL is the file that `descriptor` has open. */
static int run(const char *program, char **arguments, int input, int descriptor)
{
    pid_t child = fork();
    if (child)
        return ended(child);
    dup2(input < 0 ? open("/dev/null", O_RDONLY) : input, 0);
    dup2(open("/dev/null", O_WRONLY), 1);
    if (program)
        execv(program, arguments);
    else
        fexecve(descriptor, arguments, environ);
    _exit(errno);
}

static int reach(int type, const char *address, const char *port, int listens)
{
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons(atoi(port))};
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = six.sin6_port};
    int is_six = inet_pton(AF_INET6, address, &six.sin6_addr), yes = 1;
    int made = socket(is_six ? AF_INET6 : AF_INET, type | SOCK_CLOEXEC, 0);
    struct sockaddr *place = is_six ? (void *)&six : (void *)&four;
    socklen_t size = is_six ? sizeof six : sizeof four;
    inet_pton(AF_INET, address, &four.sin_addr);
    setsockopt(made, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (listens)
        return bind(made, place, size) || listen(made, 8) ? -1 : made;
    struct msghdr message = {place, size, &(struct iovec){".", 1}, 1, NULL, 0, 0};
    if (type == SOCK_DGRAM && by_message)
        return sendmsg(made, &message, 0) < 0 ? -1 : made;
    if (type == SOCK_DGRAM)
        return sendto(made, ".", 1, 0, place, size) < 0 ? -1 : made;
    if (!connect(made, place, size))
        return made;
    close(made);
    return -1;
}

static int trace_a_child(void)
{
    pid_t child = fork();
    if (!child)
        pause();
    int result = ptrace(PTRACE_SEIZE, child, NULL, NULL);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    return result;
}

static int step(char **word)
{
#define IS(name) !strcmp(word[0], name)
    char *first = word[1], *second = word[2];
    if (IS("read"))
        return closed(open(first, O_RDONLY));
    if (IS("write"))
        return closed(open(first, O_WRONLY | O_CREAT | O_APPEND, 0644));
    if (IS("empty"))
        return closed(open(first, O_RDONLY | O_TRUNC));
    if (IS("openat2"))
        return closed(syscall(SYS_openat2, AT_FDCWD, first, &(struct open_how){0}, 24));
    if (IS("read32"))
        return closed(open_32(first));
    if (IS("uring"))
        return closed(open_by_ring(first));
    if (IS("accounts"))
        return closed(open("/etc/passwd", O_RDONLY));
    if (IS("rename"))
        return rename(first, second);
    if (IS("link"))
        return link(first, second);
    if (IS("symlink"))
        return symlink(first, second);
    if (IS("unlink"))
        return unlink(first);
    if (IS("mkdir"))
        return mkdir(first, 0755);
    if (IS("chmod"))
        return chmod(first, strtol(second, NULL, 8));
    if (IS("many"))
        return many(first, atol(second));
    if (IS("run"))
        return run(first, word + 1, -1, -1);
    if (IS("run_or_complain"))
        return run(first, word + 1, -1, -1) || was_killed ? getppid() * getuid() * getegid() : 0;
    if (IS("connect"))
        return closed(reach(SOCK_STREAM, first, second, 0));
    by_message = !strcmp(word[0], "sendmsg");
    if (by_message)
        word[0] = "udp";
    if (IS("udp"))
        return closed(reach(SOCK_DGRAM, first, second, 0));
    if (IS("listen"))
        return listener = reach(SOCK_STREAM | SOCK_NONBLOCK, "127.0.0.1", first, 1);
    if (IS("accept"))
        return closed(accept(listener, NULL, NULL)) && errno != EAGAIN ? -1 : 0;
    if (IS("ptrace"))
        return trace_a_child();
    if (IS("raw"))
        return closed(socket(AF_INET, SOCK_RAW, IPPROTO_ICMP));
    if (IS("setuid"))
        return setuid(atoi(first));
    if (IS("chdir"))
        return chdir(first);
    if (IS("chroot"))
        return chroot(first) ? -1 : chdir("/");
    if (IS("copy")) {
        int target = open(second, O_WRONLY | O_CREAT | O_TRUNC, 0755);
        return copy_into(target, first) ? -1 : closed(target);
    }
    if (IS("memfd")) {
        int memory = memfd_create("dropped", 0);
        return copy_into(memory, first) ? -1 : run(NULL, word + 1, -1, memory);
    }
    if (IS("shell")) {
        int connection = reach(SOCK_STREAM, "127.0.0.1", first, 0);
        return run("/bin/sh", (char *[]){"sh", "-c", ":", NULL}, connection, -1);
    }
    if (IS("unix")) {
        struct sockaddr_un place = {.sun_family = AF_UNIX};
        int made = socket(AF_UNIX, SOCK_STREAM, 0);
        strncpy(place.sun_path, first, sizeof place.sun_path - 1);
        return connect(made, (void *)&place, sizeof place) ? -1 : close(made);
    }
    if (IS("fork")) {
        pid_t child = fork();
        return child ? ended(child) : 0;
    }
    if (IS("nudge"))
        return kill(getppid(), SIGWINCH);
    if (IS("namespace")) {
        pid_t child = syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0);
        if (!child)
            _exit(0);
        return child < 0 ? -1 : ended(child);
    }
    if (IS("call")) {
        while (*++word)
            syscall(atol(*word), -1, 0, 0, 0, 0, 0);
        return 0;
    }
    if (IS("list")) {
        char entries[4096];
        int folder = open(first, O_RDONLY | O_DIRECTORY);
        while (syscall(SYS_getdents64, folder, entries, sizeof entries) > 0)
            continue;
        return closed(folder);
    }
    if (IS("become"))
        return execl(first, first, "answer", NULL);
    if (IS("exit"))
        _exit(0);
    errno = ENOSYS;
    return -1;
}

int main(int words_given, char **arguments)
{
    static char line[LONGEST_LINE];
    if (words_given > 1 && !strcmp(arguments[1], "answer"))
        dprintf(1, "0\n");
    for (;;) {
        /* The sender waits for each answer, so a read never holds two lines. */
        ssize_t size = read(0, line, sizeof line);
        if (size <= 0)
            return 0;
        line[size - 1] = 0;
        char *words[MOST_WORDS] = {0}, *rest = line;
        for (int count = 0; rest && count < MOST_WORDS - 1; count++)
            words[count] = strsep(&rest, "\t");
        dprintf(1, "%d\n", step(words) < 0 ? errno : 0);
    }
}
