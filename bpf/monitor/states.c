/* A profile's way from training to normal, and back. */

#include "common/compiler.c"
#include "monitor/events.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/pairs.c"
#include "monitor/requests.c"

#define LARGEST_BATCH 256

/* Stands still during suspend and while monitoring is off, and ignores the time of day. */
INLINE u64 training_clock(struct settings *settings)
{
    return bpf_ktime_get_ns() - settings->paused;
}

INLINE bool is_detecting(u64 state)
{
    return state >= STATE_PROBATION;
}

INLINE bool is_frozen(u64 state)
{
    return state == STATE_FROZEN || state == STATE_PROBATION_FROZEN;
}

INLINE bool change_state(struct profile *profile, u64 from, u64 to)
{
    return __sync_val_compare_and_swap(&profile->state, from, to) == from;
}

INLINE void restart_counts(struct profile *profile)
{
    __sync_fetch_and_add(&profile->restarts, 1);
    profile->train_count = 0;
    profile->last_mod_count = profile->trickled = profile->quiet_since = 0;
}

/* How many more calls must pass without a new pair before the profile freezes. */
INLINE u64 calls_until_frozen(struct profile *profile, struct settings *settings)
{
    u64 stable = profile->last_mod_count, total = profile->train_count;
    u64 needed = total > stable ? 3 * (total - stable) + 1 : 1;
    if (needed < settings->min_stable_calls)
        needed = settings->min_stable_calls;
    return needed > stable ? needed - stable : 0;
}

/* After a busy start, a server could take many times its wait to make three times the calls. */
INLINE bool has_long_been_quiet(struct profile *profile, struct settings *settings, u64 wait)
{
    if (!profile->serves || profile->last_mod_count < settings->min_stable_calls)
        return false;
    u32 now = training_clock(settings) >> QUIET_SHIFT, since = profile->quiet_since ?: now;
    profile->quiet_since = since;
    return now - since > wait >> QUIET_SHIFT;
}

INLINE void freeze_if_stable(struct profile *profile, struct settings *settings)
{
    u64 state = profile->state;
    u64 wait = profile->upgraded ? settings->upgrade_wait : settings->normal_wait;
    if (state == STATE_NORMAL || is_frozen(state) ||
        (calls_until_frozen(profile, settings) && !has_long_been_quiet(profile, settings, wait)))
        return;
    profile->normal_time = training_clock(settings) + wait;
    change_state(profile, state, state + 1);
}

/* Whether the quiet run can bear one more call with a new pair. Rare pairs never cease. */
INLINE bool take_trickle(struct profile *profile)
{
    u32 earned = profile->last_mod_count / CALLS_A_TRICKLE;
    s32 left = earned - profile->trickled;
    if (left <= 0)
        return false;
    profile->trickled = earned - (left < LONGEST_TRICKLE ? left : LONGEST_TRICKLE) + 1;
    return true;
}

INLINE void note_modification(u32 id, struct profile *profile)
{
    u64 state = profile->state;
    __sync_fetch_and_add(&profile->modifications, 1);
    profile->last_mod_count = profile->trickled = profile->quiet_since = 0;
    if (is_frozen(state) && change_state(profile, state, state - 1))
        restart_counts(profile);
    touch(id);
}

/* For `explain`, to say what keeps a profile in training. */
INLINE void note_lesson(struct profile *profile, u64 call, u64 now)
{
    u64 *calls = (u64 *)profile->learned_from;
    *calls = *calls << 16 | (call + 1);
    profile->learned_at = now;
}

INLINE void make_normal(u32 id, struct profile *profile, struct settings *settings)
{
    rewrite_sets(id, TEST_FROM_TRAIN);
    clear(&profile->scattered);
    /* What a vouched version did meanwhile must not be held against it. */
    if (profile->upgraded)
        profile->pardoned_at = bpf_ktime_get_ns();
    profile->anomalies = 0;
    profile->upgraded = 0;
    profile->was_normal = 1;
    profile->normal_time = training_clock(settings);
    __sync_lock_test_and_set(&profile->state, STATE_NORMAL);
    touch(id);
    report(EVENT_NORMAL, id, NULL);
}

INLINE void make_normal_if_due(u32 id, struct profile *profile, struct settings *settings)
{
    if (!is_frozen(profile->state) || training_clock(settings) < profile->normal_time)
        return;
    if (__sync_val_compare_and_swap(&profile->switching, 0, 1))
        return;
    if (is_frozen(fresh(profile->state)))
        make_normal(id, profile, settings);
    __sync_lock_test_and_set(&profile->switching, 0);
}

/* Adds the thread's batch to the profile. Calls from before a change do not count after it. */
INLINE void flush_calls(struct thread *thread, struct profile *profile)
{
    u64 calls = thread->pending;
    u32 restarts = profile->restarts, modifications = profile->modifications;
    if (calls && thread->restarts == restarts) {
        __sync_fetch_and_add(&profile->train_count, calls);
        if (thread->modifications == modifications)
            __sync_fetch_and_add(&profile->last_mod_count, calls);
    }
    count(COUNT_CALLS, calls);
    thread->episode.calls += calls;
    thread->pending = 0;
    thread->restarts = restarts;
    thread->modifications = modifications;
}

/* Sized so that the call which makes the profile stable takes the slow path. */
INLINE u32 next_batch(struct profile *profile, struct settings *settings)
{
    u64 left = calls_until_frozen(profile, settings);
    return left && left <= LARGEST_BATCH ? left - 1 : LARGEST_BATCH;
}

/* Buckets older than normal_wait drop out whole, so the sum never overstates. */
INLINE u64 add_scattered(struct profile *profile, struct settings *settings, u64 anomalies)
{
    u64 now = training_clock(settings), wait = settings->normal_wait, sum = 0;
    struct scatter_bucket *bucket = &profile->scattered[profile->newest_bucket % SCATTER_BUCKETS];
    if (!bucket->count || now - bucket->start > wait / SCATTER_BUCKETS) {
        bucket = &profile->scattered[++profile->newest_bucket % SCATTER_BUCKETS];
        bucket->start = now;
        bucket->count = 0;
    }
    __sync_fetch_and_add(&bucket->count, anomalies);
#pragma nounroll
    for (int i = 0; i < SCATTER_BUCKETS; i++) {
        /* Without a branch, or the verifier would walk every subset of the buckets. */
        s64 overdue = now - profile->scattered[i].start - wait - 1;
        u64 is_recent = (u64)overdue >> 63;
        opaque(is_recent);
        sum += profile->scattered[i].count * is_recent;
    }
    return sum;
}

INLINE void count_scattered(struct thread *thread, struct profile *profile,
                            struct settings *settings, u64 anomalies)
{
    /* A client must not be able to cause a probation. The daemon teaches a server what is harmless.
     */
    if (!anomalies || profile->state != STATE_NORMAL || profile->serves || is_for_client(thread))
        return;
    u64 recent = add_scattered(profile, settings, anomalies);
    if (recent <= settings->anomaly_limit || !change_state(profile, STATE_NORMAL, STATE_PROBATION))
        return;
    restart_counts(profile);
    touch(thread->profile);
    report(EVENT_ANOMALY_LIMIT, thread->profile, thread, .recent_anomalies = recent);
}
