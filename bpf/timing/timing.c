/* bpfbench: counting and timing system calls.
 *
 * A call's start is kept with its task, whose address stays the same when it blocks, changes CPU or
 * takes over its leader's tid at exec. */

#include "timing/timing.h"
#include "common/arch.c"
#include "common/call_ids.h"
#include "common/compiler.c"
#include "common/kernel.c"

struct timed_thread {
    u64 started;
    u32 call;
    u32 interest;
};

struct timing_scope {
    struct host host;
    u64 whole_host;
};

BPF_ARRAY(scope, struct timing_scope, 1);
BPF_HASH(roots, u32, u32, MAX_ROOT_PROCESSES);
BPF_HASH(timed_threads, u64, struct timed_thread, MAX_TIMED_THREADS);
BPF_PERCPU_ARRAY(totals, struct call_total, CALL_IDS + 1);

INLINE struct timing_scope *get_scope(void)
{
    u32 first = 0;
    return scope.lookup(&first);
}

INLINE void count_call(u32 call)
{
    struct call_total *total = totals.lookup(&call);
    if (total)
        __sync_fetch_and_add(&total->count, 1);
}

INLINE void set_interest(u64 task, u32 interest)
{
    struct timed_thread thread = {.interest = interest};
    timed_threads.update(&task, &thread);
}

/* A thread that is not ours is noted too, so that its later calls take one look-up. */
INLINE struct timed_thread *meet_thread(u64 task)
{
    struct timing_scope *wanted = get_scope();
    if (!wanted)
        return NULL;
    u32 pid = visible_id(leader_of(task), &wanted->host);
    bool counted = wanted->whole_host || roots.lookup(&pid);
    set_interest(task, counted ? INTEREST_COUNTED : INTEREST_NONE);
    struct timed_thread *thread = timed_threads.lookup(&task);
    if (!thread && counted)
        count_call(UNCOUNTED_CALLS);
    return thread;
}

int time_entry(struct bpf_raw_tracepoint_args *ctx)
{
    u64 task = current_task();
    struct timed_thread *thread = timed_threads.lookup(&task) ?: meet_thread(task);
    if (!thread || !thread->interest)
        return PASS_ON;
    u32 call = call_id((char *)bpf_get_current_task_btf(), ctx->args[1]);
    if (thread->interest == INTEREST_FROM_EXEC && call == CALL_EXECVE)
        thread->interest = INTEREST_COUNTED;
    if (thread->interest != INTEREST_COUNTED)
        return PASS_ON;
    count_call(call);
    thread->call = call;
    thread->started = bpf_ktime_get_ns();
    return PASS_ON;
}

int time_return(struct bpf_raw_tracepoint_args *ctx)
{
    u64 task = current_task();
    struct timed_thread *thread = timed_threads.lookup(&task);
    if (!thread || !thread->started)
        return PASS_ON;
    u64 elapsed = bpf_ktime_get_ns() - thread->started;
    u32 call = thread->call;
    thread->started = 0;
    struct call_total *total = totals.lookup(&call);
    if (total) {
        __sync_fetch_and_add(&total->returned, 1);
        __sync_fetch_and_add(&total->nanoseconds, elapsed);
    }
    return PASS_ON;
}

int time_fork(struct bpf_raw_tracepoint_args *ctx)
{
    u64 task = current_task(), child = ctx->args[0];
    struct timed_thread *parent = timed_threads.lookup(&task);
    if (!parent || !parent->interest)
        return PASS_ON;
    set_interest(child,
                 parent->interest == INTEREST_STARTER ? INTEREST_FROM_EXEC : parent->interest);
    if (!timed_threads.lookup(&child))
        count_call(UNCOUNTED_CALLS);
    return PASS_ON;
}

int time_exit(struct bpf_raw_tracepoint_args *ctx)
{
    u64 task = current_task();
    struct timing_scope *wanted = get_scope();
    timed_threads.delete(&task);
    if (wanted && !read32(read64(task + AT_TASK_SIGNAL) + AT_SIGNAL_LIVE)) {
        u32 pid = visible_id(leader_of(task), &wanted->host);
        roots.delete(&pid); /* another process may get its number */
    }
    return PASS_ON;
}

/* Run by bpfbench itself. Arguments: whether to count the whole host, and its own interest. */
int time_setup(struct bpf_raw_tracepoint_args *ctx)
{
    struct timing_scope *wanted = get_scope();
    if (!wanted)
        return 0;
    record_pid_namespace(&wanted->host);
    wanted->whole_host = ctx->args[0];
    set_interest(current_task(), ctx->args[1]);
    return 0;
}
