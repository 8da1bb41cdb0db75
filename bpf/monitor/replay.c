/* ebph-replay runs this for each step of a trace, in place of the hooks. */

#include "common/call_ids.h"
#include "common/kernel.c"
#include "monitor/calls.c"
#include "monitor/frame.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/signals.c"
#include "monitor/states.c"
#include "monitor/threads.c"

#define REPLAYED_PROFILE 1

/* Arguments: a call id or an enum replay_step. */
int replay_step(struct bpf_raw_tracepoint_args *ctx)
{
    u64 step = ctx->args[0];
    u32 id = REPLAYED_PROFILE;
    struct thread *thread = find_thread(current_tid());
    if (thread && step < CALL_IDS) {
        thread->call = step;
        if (!take_known_call(thread, step))
            stages.call(ctx, STAGE_JUDGE);
        return 0;
    }

    struct settings *settings = get_settings();
    struct thread *empty = get_zeroes();
    if (!settings || !empty)
        return 0;
    if (step == REPLAY_START) {
        profiles.insert(&id, (struct profile *)empty);
        thread = add_thread(current_tid(), empty);
        if (thread)
            thread->profile = thread->watched = id;
    } else if (step == REPLAY_NORMALIZE) {
        struct profile *profile = profiles.lookup(&id);
        if (profile)
            make_normal(id, profile, settings);
    } else if (thread && step == REPLAY_SIGNAL) {
        suspend_window(thread);
    } else if (thread && step == REPLAY_EXEC) {
        forget_history(thread);
    } else if (thread && step == REPLAY_EXIT) {
        leave_profile(thread, settings);
        remove_thread(current_tid());
    }
    return 0;
}
