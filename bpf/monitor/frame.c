/* The locality frame: which of a thread's last 128 calls were anomalous. */

#include "common/compiler.c"
#include "monitor/calibration.c"
#include "monitor/events.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/pairs.c"
#include "monitor/states.c"

INLINE void clear_frame(struct thread *thread)
{
    report_skipped(thread);
    clear(&thread->frame);
}

INLINE bool pardoned_since(u32 id, u64 time)
{
    struct profile *profile = profiles.lookup(&id);
    return profile && profile->pardoned_at >= time;
}

/* A command on the profile that earned the frame clears it also in the programs run since. */
INLINE bool is_pardoned(struct thread *thread)
{
    struct frame *frame = &thread->frame;
    return pardoned_since(thread->profile, frame->touched) ||
           pardoned_since(frame->source, frame->touched);
}

INLINE void apply_pardon(struct thread *thread)
{
    if ((thread->frame.lfc || thread->frame.was_refused) && is_pardoned(thread))
        clear_frame(thread);
}

/*
 * Moves the frame on by one call. Returns 1 if an anomaly left it without having been part of a
 * dense burst: only then is it known to be scattered.
 */
INLINE u64 advance_frame(struct thread *thread, u32 missing_pairs, u64 now)
{
    struct frame *frame = &thread->frame;
    u8 *slot = &frame->missing[++frame->position % FRAME];
    u64 scattered = 0;
    if (*slot) {
        if (frame->uncounted == frame->lfc) {
            frame->uncounted--;
            scattered = 1;
        }
        frame->lfc--;
        frame->score -= *slot;
    }
    *slot = missing_pairs;
    frame->touched = now;
    if (missing_pairs) {
        frame->source = thread->profile;
        frame->lfc++;
        frame->score += missing_pairs;
        if (!frame->dense)
            frame->uncounted++;
    }
    if (!frame->lfc) {
        u32 was_refused = frame->was_refused, source = frame->source;
        clear_frame(thread);
        frame->was_refused = was_refused;
        frame->source = was_refused ? source : 0;
        frame->touched = was_refused ? now : 0;
    }
    return scattered;
}

INLINE void check_tolerize_limit(struct thread *thread, struct profile *profile,
                                 struct settings *settings)
{
    struct frame *frame = &thread->frame;
    if (frame->dense || frame->lfc <= settings->tolerize_limit || profile->upgraded)
        return;
    frame->dense = 1;
    frame->uncounted = 0;
    rewrite_sets(thread->profile, TRAIN_FROM_TEST);
    note_modification(thread->profile, profile);
    if (thread->reported)
        report(EVENT_TOLERIZE_LIMIT, thread->profile, thread);
}

/* Hands over all that the thread still owes its profile, before it exits or runs another. */
INLINE void leave_profile(struct thread *thread, struct settings *settings)
{
    u32 id = thread->profile;
    struct profile *profile = profiles.lookup(&id);
    apply_pardon(thread);
    report_skipped(thread);
    if (profile) {
        flush_calls(thread, profile);
        end_episode(&thread->episode, profile);
        freeze_if_stable(profile, settings);
        count_scattered(thread, profile, settings, thread->frame.uncounted);
    }
    thread->pending = 0;
    thread->frame.uncounted = 0;
}
