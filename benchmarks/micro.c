/*
 * The cases of lmbench's OS suite. `micro CASE [COUNT]` prints the nanoseconds that one takes: the
 * lower quartile of many short passes, which leaves out the passes that something interrupted.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PASSES = 32, PASS_NANOSECONDS = 400000 };

static const char *self;
static int descriptor, sending, receiving, how_many, highest;
static pid_t own_pid;
static fd_set watched;
static char byte;

static void check(int succeeded)
{
    if (!succeeded) {
        perror("micro");
        exit(1);
    }
}

static void null_call(void)
{
    getppid();
}
static void read_byte(void)
{
    check(read(descriptor, &byte, 1) == 1);
}
static void write_byte(void)
{
    check(write(descriptor, &byte, 1) == 1);
}
static void stat_file(void)
{
    check(!stat(self, &(struct stat){0}));
}
static void fstat_file(void)
{
    check(!fstat(descriptor, &(struct stat){0}));
}
static void open_close(void)
{
    check(!close(open(self, O_RDONLY)));
}
static void on_signal(int number)
{
    (void)number;
}
static void install_handler(void)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
}
static void catch_signal(void)
{
    kill(own_pid, SIGUSR1);
}
static void open_zero(void)
{
    check((descriptor = open("/dev/zero", O_RDWR)) >= 0);
}

static void select_all(void)
{
    fd_set writable = watched;
    check(select(highest + 1, NULL, &writable, NULL, &(struct timeval){0}) >= 0);
}

static void watch_copies(int original)
{
    for (int made = 0; made < how_many; made++) {
        check((highest = dup(original)) >= 0 && highest < FD_SETSIZE);
        FD_SET(highest, &watched);
    }
}

static void watch_files(void)
{
    watch_copies(open(self, O_RDONLY));
}

static void watch_sockets(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *generic = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    check(!bind(listener, generic, size) && !listen(listener, 1) &&
          !getsockname(listener, generic, &size) && !connect(client, generic, size));
    watch_copies(client);
}

static void run_child(char *const *command)
{
    int status;
    pid_t child = fork();
    if (!child && command)
        execv(command[0], command);
    if (!child)
        _exit(!!command);
    check(waitpid(child, &status, 0) == child && !status);
}

static void fork_exit(void)
{
    run_child(NULL);
}
static void fork_exec(void)
{
    run_child((char *[]){(char *)self, NULL});
}
static void fork_shell(void)
{
    run_child((char *[]){"/bin/sh", "-c", (char *)self, NULL});
}

static void start_echo(int there[2], int back[2])
{
    sending = there[1];
    receiving = back[0];
    if (fork())
        return;
    close(sending);
    while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1)
        continue;
    _exit(0);
}

static void echo_by_pipe(void)
{
    int there[2], back[2];
    check(!pipe(there) && !pipe(back));
    start_echo(there, back);
}

static void echo_by_socket(void)
{
    int ends[2];
    check(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    start_echo(ends, (int[]){ends[1], ends[0]});
}

static void round_trip(void)
{
    check(write(sending, &byte, 1) == 1 && read(receiving, &byte, 1) == 1);
}

static const struct benchmark {
    const char *name;
    void (*step)(void), (*prepare)(void);
} benchmarks[] = {
    {"null", null_call, NULL},
    {"read", read_byte, open_zero},
    {"write", write_byte, open_zero},
    {"stat", stat_file, NULL},
    {"fstat", fstat_file, open_zero},
    {"open", open_close, NULL},
    {"files", select_all, watch_files},
    {"sockets", select_all, watch_sockets},
    {"install", install_handler, NULL},
    {"catch", catch_signal, install_handler},
    {"fork", fork_exit, NULL},
    {"exec", fork_exec, NULL},
    {"shell", fork_shell, NULL},
    {"pipe", round_trip, echo_by_pipe},
    {"unix", round_trip, echo_by_socket},
    {NULL, NULL, NULL},
};

static double time_steps(void (*step)(void), int steps)
{
    struct timespec began, ended;
    clock_gettime(CLOCK_MONOTONIC, &began);
    for (int done = 0; done < steps; done++)
        step();
    clock_gettime(CLOCK_MONOTONIC, &ended);
    return ((ended.tv_sec - began.tv_sec) * 1e9 + (ended.tv_nsec - began.tv_nsec)) / steps;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int count, char **arguments)
{
    const struct benchmark *chosen = benchmarks;
    double passes[PASSES];
    if (count == 1) /* what exec and shell run */
        return 0;
    while (chosen->name && strcmp(chosen->name, arguments[1]))
        chosen++;
    if (!chosen->name)
        return 2;
    self = arguments[0];
    own_pid = getpid();
    how_many = count > 2 ? atoi(arguments[2]) : 0;
    if (chosen->prepare)
        chosen->prepare();
    time_steps(chosen->step, 4);
    int steps = 1 + PASS_NANOSECONDS / time_steps(chosen->step, 4);
    for (int pass = 0; pass < PASSES; pass++)
        passes[pass] = time_steps(chosen->step, steps);
    qsort(passes, PASSES, sizeof *passes, by_value);
    printf("%f\n", passes[PASSES / 4]);
    return 0;
}
