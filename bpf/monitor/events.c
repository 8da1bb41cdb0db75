/* Records for the daemon. */

#include "common/compiler.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/shares.c"

/* What the daemon spends on a burst or a file, in bytes of its sender's share. */
#define COST_OF_A_REPORT 8192

INLINE void describe_event(struct event *event, u32 type, u32 profile, struct thread *thread)
{
    clear(event);
    event->type = type;
    event->profile = profile;
    event->time = bpf_ktime_get_ns();
    if (!thread)
        return;
    event->pid = thread->pid;
    event->tid = thread->tid;
    event->request = thread->request;
    event->lfc = thread->frame.lfc;
    event->score = thread->frame.score;
    event->burst = thread->frame.burst.began;
    event->uid = bpf_get_current_uid_gid();
    u32 payer = paying_user(current_task());
    event->payer_low = payer;
    event->payer_high = payer >> 16;
    event->cgroup = bpf_get_current_cgroup_id();
    bpf_get_current_comm(event->comm, sizeof event->comm);
}

INLINE void send_record(void *record, u64 size)
{
    if (events.ringbuf_output(record, size, 0))
        count(COUNT_LOST_EVENTS, 1);
}

INLINE void send_event(struct event *event)
{
    send_record(event, sizeof *event);
}

INLINE void send_report(u32 type, u32 profile, struct thread *thread, const struct event *details)
{
    struct event event;
    /* The daemon finds these out anyway, and a user can cause any number. */
    if (type == EVENT_STOPPED && quarters_of_events())
        return;
    describe_event(&event, type, profile, thread);
    /* Any one field of a union copies whichever was set. */
    event.skipped = details->skipped;
    event.started_by = details->started_by;
    send_event(&event);
}

/* After the thread come the fields of the event's unions, as in `.delay = 5`. */
#define report(type, profile, thread, ...)                                                         \
    send_report(type, profile, thread, &(const struct event){__VA_ARGS__})

/* Only EVENT_REFUSAL has a `refusal`. */
INLINE bool report_file(u32 type, struct thread *thread, struct name *name, u64 refusal)
{
    struct named_event *record = events.ringbuf_reserve(sizeof(struct named_event));
    if (!record) {
        count(COUNT_LOST_EVENTS, 1);
        return false;
    }
    describe_event(&record->event, type, thread->profile, thread);
    record->event.refusal = refusal;
    copy(&record->name, name);
    events.ringbuf_submit(record, 0);
    return true;
}

INLINE u64 missing_pairs_digest(struct thread *thread, u32 missing)
{
    u64 digest = mix(mix(thread->reporting_since, thread->owner), thread->call);
#pragma nounroll
    for (int slot = 0; slot < WINDOW; slot++)
        digest = mix(digest, (thread->window.calls[slot] + 1) * (missing >> slot & 1));
    return digest;
}

/* A loop's repeats must not crowd out the pairs that follow it, which `accept` needs. */
INLINE bool may_report_call(u32 type, struct thread *thread, u32 missing, u64 now)
{
    if (now - thread->reporting_since >= SECOND) {
        thread->reporting_since = now;
        thread->reported = 0;
    }
    if (thread->reported >= REPORTS_PER_SECOND) {
        u64 digest = missing_pairs_digest(thread, missing);
        u8 seen = 1;
        if (type != EVENT_ANOMALY || reported_pairs.lookup(&digest))
            return false;
        if (thread->reported >= DISTINCT_REPORTS_PER_SECOND) {
            thread->skipped_pairs = 1;
            return false;
        }
        reported_pairs.update(&digest, &seen);
    }
    thread->reported++;
    return true;
}

#define raise_to(place, value) ((place) = (place) > (value) ? (place) : (value))

INLINE void skip_anomaly(struct thread *thread)
{
    thread->skipped++;
    raise_to(thread->skipped_lfc, thread->frame.lfc);
    raise_to(thread->skipped_score, thread->frame.score);
}

/* With their peaks, or a stream of mild anomalies would hide a severe burst. */
INLINE void hand_over_skipped(struct event *event, struct thread *thread)
{
    event->skipped = thread->skipped;
    raise_to(event->lfc, thread->skipped_lfc);
    raise_to(event->score, thread->skipped_score);
    event->skipped_pairs = thread->skipped_pairs;
    thread->skipped = thread->skipped_lfc = thread->skipped_score = thread->skipped_pairs = 0;
}

INLINE u64 is_weighty(u64 call, struct settings *settings)
{
    u64 byte = call / 8;
    opaque(byte);
    return settings->weighty[byte % sizeof settings->weighty] >> call % 8 & 1;
}

/* Only the daemon can say which anomaly is high, but it is nearly always among the grave ones. */
INLINE u64 kind_of(struct thread *thread, struct settings *settings)
{
    bool is_grave = is_weighty(thread->call, settings) || thread->frame.score >= LEAST_SURPRISE;
    return is_grave ? GRAVE_RECORD : ORDINARY_RECORD;
}

/* A thread's first record in each second pays for its burst. */
INLINE bool is_within_share(u32 type, struct thread *thread, u64 kind)
{
    bool is_first = thread->reported == 1;
    u64 bytes = sizeof(struct event) + (is_first ? COST_OF_A_REPORT : 0);
    if (!thread->pid || has_ring_room(thread->profile, kind, bytes)) /* a replay has no pid */
        return true;
    thread->reported--;
    if (type != EVENT_ANOMALY)
        return false;
    thread->skipped_pairs = 1;
    if (is_first)
        count_lost_event(thread->profile);
    else
        skip_anomaly(thread);
    return false;
}

/* An anomaly or a new sequence. Returns false if it was only counted. */
INLINE bool report_call(u32 type, struct thread *thread, struct profile *profile, u32 missing,
                        u64 now, u64 kind)
{
    struct event event;
    if (!may_report_call(type, thread, missing, now)) {
        if (type == EVENT_ANOMALY)
            skip_anomaly(thread);
        return false;
    }
    if (!is_within_share(type, thread, kind))
        return false;
    describe_event(&event, type, thread->profile, thread);
    event.serial = thread->serial;
    event.call = thread->call;
    event.missing = missing;
    event.after_upgrade = profile->upgraded;
    event.filled = thread->window.filled;
    copy(&event.window, thread->window.calls);
    if (type == EVENT_ANOMALY)
        hand_over_skipped(&event, thread);
    send_event(&event);
    return true;
}

INLINE void report_skipped(struct thread *thread)
{
    struct event event;
    if (!thread->skipped)
        return;
    describe_event(&event, EVENT_SKIPPED, thread->profile, thread);
    hand_over_skipped(&event, thread);
    send_event(&event);
}
