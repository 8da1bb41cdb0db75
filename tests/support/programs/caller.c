/*
 * Makes exactly the system calls that its arguments spell out, after libc's own start-up.
 *
 *   N | i386:N | x32:N    call number N, with arguments that cannot do harm
 *   repeat N { ... }
 *   fork { ... }          the child runs the block and exits; the parent waits
 *   thread { ... }        starts a thread; `join` waits for all of them without a call
 *   exec PATH ARG...      takes the rest of the words; exits with errno if it fails
 *   try_exec PATH         goes on if it fails
 *   on SIGNAL { ... }     installs a handler; `ignore SIGNAL`; `raise SIGNAL`
 *   try { ... }           `jump`, in a handler, leaves the innermost such block by longjmp
 *   pause                 `say`, then `listen`: writes one byte, then reads one
 *   sleep MS | spin N | cpu N | uring OPCODE
 */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/io_uring.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { MOST_THREADS = 64, STACK = 1 << 16 };
enum { THREAD_FLAGS = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD };

static char stacks[MOST_THREADS][STACK] __attribute__((aligned(16)));
static char **handlers[NSIG];
static jmp_buf *innermost_try;
static _Atomic int threads_started, threads_running;

static void run(char **word);

static char **after_block(char **word)
{
    for (int depth = 0;; word++) {
        depth += (**word == '{') - (**word == '}');
        if (!depth)
            return word + 1;
    }
}

static void handle(int signal)
{
    run(handlers[signal]);
}

static int run_thread(void *block)
{
    run(block);
    threads_running--;
    return 0;
}

static void set_action(int signal, void (*action)(int))
{
    struct sigaction wanted = {.sa_handler = action, .sa_flags = SA_RESTART | SA_NODEFER};
    sigaction(signal, &wanted, NULL);
}

static void try_block(char **block)
{
    jmp_buf here, *volatile outer = innermost_try;
    innermost_try = &here;
    if (!_setjmp(here))
        run(block);
    innermost_try = outer;
}

/* io_uring_setup, two mmaps, io_uring_enter and close. */
static void submit(int opcode)
{
    struct io_uring_params params = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &params);
    int access = PROT_READ | PROT_WRITE;
    char *queue = mmap(NULL, 4096, access, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(NULL, 4096, access, MAP_SHARED, ring, IORING_OFF_SQES);
    if (queue == MAP_FAILED || entry == MAP_FAILED)
        _exit(100);
    entry->opcode = opcode;
    entry->fd = -1;
    *(unsigned *)(queue + params.sq_off.tail) = 1;
    syscall(SYS_io_uring_enter, ring, 1, 0, 0, NULL, 0);
    close(ring);
}

static void call_i386(long number)
{
#ifdef __x86_64__
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(-1) : "r8", "r9", "r10", "r11", "memory");
#else
    _exit(number);
#endif
}

/* The steps that take a number. */
static int step_with(const char *name, long number)
{
    if (!strcmp(name, "ignore")) {
        set_action(number, SIG_IGN);
    } else if (!strcmp(name, "raise")) {
        syscall(SYS_tkill, syscall(SYS_gettid), number);
    } else if (!strcmp(name, "sleep")) {
        struct timespec left = {number / 1000, number % 1000 * 1000000};
        while (syscall(SYS_nanosleep, &left, &left)) {
        }
    } else if (!strcmp(name, "spin")) {
        for (volatile long turn = 0; turn < number; turn++) {
        }
    } else if (!strcmp(name, "cpu")) {
        unsigned long mask = 1UL << number;
        syscall(SYS_sched_setaffinity, 0, sizeof mask, &mask);
    } else if (!strcmp(name, "uring")) {
        submit(number);
    } else {
        return 0;
    }
    return 1;
}

/* The steps that take a block. Returns the block, or NULL if this is none of them. */
static char **step_with_block(char **word)
{
    if (!strcmp(*word, "repeat")) {
        for (long left = atol(word[1]); left; left--)
            run(word + 3);
        return word + 2;
    }
    if (!strcmp(*word, "on")) {
        handlers[atoi(word[1])] = word + 3;
        set_action(atoi(word[1]), handle);
        return word + 2;
    }
    if (!strcmp(*word, "fork")) {
        long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
        if (!child) {
            run(word + 2);
            _exit(0);
        }
        syscall(SYS_wait4, child, NULL, 0, NULL);
    } else if (!strcmp(*word, "thread")) {
        threads_running++;
        clone(run_thread, stacks[threads_started++ % MOST_THREADS] + STACK, THREAD_FLAGS, word + 2);
    } else if (!strcmp(*word, "try")) {
        try_block(word + 2);
    } else {
        return NULL;
    }
    return word + 1;
}

static void run(char **word)
{
    char byte = '.', **block;
    while (*word && **word != '}') {
        const char *name = *word++;
        if (*name >= '0' && *name <= '9') {
            syscall(atol(name), -1L, -1L, -1L, -1L, -1L, -1L);
        } else if (!strncmp(name, "i386:", 5)) {
            call_i386(atol(name + 5));
        } else if (!strncmp(name, "x32:", 4)) {
            syscall(atol(name + 4) | 0x40000000, -1L);
        } else if (!strcmp(name, "say") || !strcmp(name, "listen") || !strcmp(name, "pause")) {
            if (*name != 'l')
                syscall(SYS_write, 1, &byte, 1);
            if (*name != 's' && syscall(SYS_read, 0, &byte, 1) < 1)
                _exit(0);
        } else if (!strcmp(name, "join")) {
            while (threads_running) {
            }
        } else if (!strcmp(name, "jump")) {
            _longjmp(*innermost_try, 1);
        } else if (!strcmp(name, "try_exec")) {
            execl(*word, *word, NULL);
            word++;
        } else if (!strcmp(name, "exec")) {
            char **end = word;
            for (int depth = 0; *end && (depth += (**end == '{') - (**end == '}')) >= 0;)
                end++;
            *end = NULL;
            execv(*word, word);
            _exit(errno);
        } else if ((block = step_with_block(word - 1))) {
            word = after_block(block);
        } else if (!*word || !step_with(name, atol(*word++))) {
            _exit(101);
        }
    }
}

int main(int count, char **words)
{
    (void)count;
    run(words + 1);
    _exit(0);
}
