/*
 * The processes that feel our response to another: those that wait for it, and the proxies in front
 * of it. What they do about it is our doing, and no anomaly of theirs.
 */

#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/threads.c"

#define DISTURBED_GENERATIONS 6
#define REACTION_TIME SECOND
#define EVERY_PROXY 0

BPF_TABLE("lru_hash", u32, u64, disturbed_until, 4096); /* by tgid */

INLINE void disturb(u32 tgid, u64 until)
{
    u64 *earlier = disturbed_until.lookup(&tgid);
    if (!earlier || *earlier < until)
        disturbed_until.update(&tgid, &until);
}

/* `ends_at` is when the response to the task is over. */
INLINE void disturb_ancestors(u64 task, u64 ends_at)
{
#pragma nounroll
    for (int generation = 0; generation < DISTURBED_GENERATIONS; generation++) {
        task = read64(task + AT_TASK_PARENT);
        u32 tgid = read32(task + AT_TASK_TGID);
        if (tgid <= 1)
            return;
        disturb(tgid, ends_at + REACTION_TIME);
    }
}

INLINE bool is_disturbed_as(u32 tgid, u64 now)
{
    u64 *until = disturbed_until.lookup(&tgid);
    return until && now < *until;
}

INLINE bool is_disturbed(struct profile *profile, u64 now)
{
    return is_disturbed_as(bpf_get_current_pid_tgid() >> 32, now) ||
           (profile->is_proxy && is_disturbed_as(EVERY_PROXY, now));
}

/* What it did meanwhile is in its window, and would make its next ordinary calls look odd. */
INLINE void end_disturbance(struct thread *thread, struct profile *profile, u64 now)
{
    if (thread->was_disturbed && !is_disturbed(profile, now)) {
        thread->was_disturbed = 0;
        forget_history(thread);
    }
}
