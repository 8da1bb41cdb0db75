/* Telling the daemon, once each, which libraries a program loads, so that it can spot upgrades. */

#include "common/arch.c"
#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/calls.c"
#include "monitor/events.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/paths.c"
#include "monitor/preemption.c"
#include "monitor/scratch.c"
#include "monitor/shares.c"
#include "monitor/threads.c"

INLINE void report_library(struct scratch *work, struct thread *thread, struct library_key *key)
{
    u8 seen = 1;
    /* One that finds no room is sent when it is next loaded. */
    if (work->program.flags & ~NAME_APPLET ||
        (has_ring_room(thread->profile, FILE_RECORD, sizeof(struct named_event)) &&
         report_file(EVENT_LIBRARY, thread, &work->program, 0)))
        libraries.update(key, &seen);
}

INLINE void note_library(struct thread *thread, u64 file, struct host *host)
{
    struct library_key key = {.profile = thread->profile};
    if (!file || thread->root != ROOT_HOST || thread->awaits == AWAITS_PROGRAM)
        return;
    read_stamp(&key.stamp, file);
    if (libraries.lookup(&key))
        return;
    hold_scratch();
    struct scratch *work = get_scratch();
    if (!work)
        return;
    name_file(work, file, current_task(), host);
    report_library(work, thread, &key);
}

/* What `env` starts for a script, in work->program, counts as one of the script's libraries. */
INLINE void note_interpreter(struct scratch *work, struct thread *thread)
{
    struct library_key key = {thread->profile, work->program.stamp};
    if (thread->profile && thread->root == ROOT_HOST && !libraries.lookup(&key))
        report_library(work, thread, &key);
}

/* An executable mmap, reached by a tail call. */
int on_library(struct bpf_raw_tracepoint_args *ctx)
{
    struct host *host = get_host();
    struct thread *thread = find_thread(current_tid());
    if (host && thread)
        note_library(thread, open_file((u32)saved_register(user_registers(), AT_ARGUMENT_5)), host);
    thread = find_thread(current_tid());
    if (thread && !take_known_call(thread, CALL_MMAP))
        stages.call(ctx, STAGE_JUDGE);
    return PASS_ON;
}
