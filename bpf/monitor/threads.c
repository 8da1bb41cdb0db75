/*
 * Where a thread's state lives: in the slot that its tid points at, which is reached without a
 * helper call, or in a hash if another thread has that slot.
 */

#include "common/compiler.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"

#define SLOT_BEING_FILLED (1ULL << 32)

INLINE struct thread *slot_for(u32 tid)
{
    int slot = tid % THREAD_SLOTS;
    return thread_slots.lookup(&slot);
}

INLINE struct thread *find_thread(u32 tid)
{
    struct thread *thread = slot_for(tid);
    if (unlikely(!thread || thread->owner != tid))
        return more_threads.lookup(&tid);
    return thread;
}

/* The new state is a copy of `model`, and becomes visible only once it is whole. */
INLINE struct thread *add_thread(u32 tid, struct thread *model)
{
    struct thread *thread = slot_for(tid);
    if (thread && !__sync_val_compare_and_swap(&thread->owner, 0, SLOT_BEING_FILLED)) {
        bpf_probe_read_kernel(&thread->watched, sizeof *thread - sizeof thread->owner,
                              &model->watched);
        __sync_lock_test_and_set(&thread->owner, tid);
        return thread;
    }
    more_threads.insert(&tid, model);
    thread = more_threads.lookup(&tid);
    if (thread)
        thread->owner = tid;
    else
        count(COUNT_LOST_THREADS, 1);
    return thread;
}

INLINE void remove_thread(u32 tid)
{
    struct thread *thread = slot_for(tid);
    if (thread)
        __sync_val_compare_and_swap(&thread->owner, tid, 0);
    if (more_threads.lookup(&tid))
        more_threads.delete(&tid);
}

INLINE void push_call(struct window *window, u64 call)
{
    u64 *halves = (u64 *)window->calls;
    halves[1] = halves[1] << 16 | halves[0] >> 48;
    halves[0] = halves[0] << 16 | call;
    window->filled = (window->filled << 1 | 1) & 0xff;
}

INLINE void clear_window(struct window *window)
{
    window->filled = 0;
    window->interrupted = 0;
}

INLINE void forget_history(struct thread *thread)
{
    clear_window(&thread->window);
    thread->signal_depth = 0;
    thread->batch = 0;
}
