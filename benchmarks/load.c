/*
 * Loads for the benchmarks.
 *
 *   load time        for each byte on stdin, prints the best ns a call over a loop of cheap calls
 *   load pair        the same, while a second thread runs that loop on another core
 *   load serve FILE  listens, and so is a service; as `time`, but after an "o" it opens FILE
 *   load wide        makes 100 distinct calls in all, and exits
 *   load threads N   starts N sleeping threads, prints a line, and waits for the end of stdin
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { CALLS_A_PASS = 4200, PASSES = 12, OPEN_AT_ONCE = 50 };
enum { FIRST_UNUSED_CALL = 548, UNUSED_CALLS = 89 };

static long long nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static const char *served_file;
static char request;

static long long time_opens(void)
{
    long long taken = 0;
    for (int made = 0; made < CALLS_A_PASS; made += OPEN_AT_ONCE) {
        int files[OPEN_AT_ONCE];
        long long began = nanoseconds();
        for (int file = 0; file < OPEN_AT_ONCE; file++)
            files[file] = open(served_file, O_RDONLY);
        taken += nanoseconds() - began;
        for (int file = 0; file < OPEN_AT_ONCE; file++)
            close(files[file]);
    }
    return taken;
}

static long long time_pass(void)
{
    if (request == 'o')
        return time_opens();
    long long began = nanoseconds();
    for (int made = 0; made < CALLS_A_PASS; made += 6) {
        syscall(SYS_gettid);
        syscall(SYS_getegid);
        syscall(SYS_getppid);
        syscall(SYS_geteuid);
        syscall(SYS_getpid);
        syscall(SYS_getuid);
    }
    return nanoseconds() - began;
}

static long long best_pass(void)
{
    long long best = time_pass();
    for (int pass = 1; pass < PASSES; pass++) {
        long long taken = time_pass();
        if (taken < best)
            best = taken;
    }
    return best;
}

static _Atomic enum { STARTING, RUNNING, DONE } companion_state;

static void *accompany(void *unused)
{
    companion_state = RUNNING;
    while (companion_state == RUNNING)
        time_pass();
    return unused;
}

static long long best_pass_in_company(void)
{
    pthread_t companion;
    pthread_attr_t elsewhere;
    cpu_set_t first_core = {0};
    CPU_SET(0, &first_core);
    pthread_attr_init(&elsewhere);
    pthread_attr_setaffinity_np(&elsewhere, sizeof first_core, &first_core);
    companion_state = STARTING;
    if (pthread_create(&companion, &elsewhere, accompany, NULL))
        exit(1);
    while (companion_state == STARTING)
        continue;
    long long best = best_pass();
    companion_state = DONE;
    pthread_join(companion, NULL);
    return best;
}

static void time_on_request(long long (*measure)(void))
{
    while (read(STDIN_FILENO, &request, 1) > 0)
        dprintf(STDOUT_FILENO, "%f\n", (double)measure() / CALLS_A_PASS);
}

static void *sleep_forever(void *unused)
{
    pause();
    return unused;
}

static int start_threads(long count)
{
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN);
    pthread_attr_setguardsize(&small, 0);
    while (count--)
        if (pthread_create(&thread, &small, sleep_forever, NULL))
            return 1;
    dprintf(STDOUT_FILENO, "\n");
    return getchar() != EOF;
}

int main(int count, char **arguments)
{
    if (count == 3 && !strcmp(arguments[1], "threads"))
        return start_threads(atol(arguments[2]));
    if (count == 3 && !listen(socket(AF_INET, SOCK_STREAM, 0), 1)) {
        served_file = arguments[2];
        time_on_request(best_pass);
    } else if (count == 2 && !strcmp(arguments[1], "time"))
        time_on_request(best_pass);
    else if (count == 2 && !strcmp(arguments[1], "pair"))
        time_on_request(best_pass_in_company);
    else
        for (int call = 0; call < UNUSED_CALLS; call++)
            syscall(FIRST_UNUSED_CALL + call);
    return 0;
}
