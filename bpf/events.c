/* Records for the daemon. */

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
    event->lfc = thread->frame.lfc;
    event->score = thread->frame.score;
    event->uid = bpf_get_current_uid_gid();
    event->cgroup = bpf_get_current_cgroup_id();
    bpf_get_current_comm(event->comm, sizeof event->comm);
}

INLINE void send_event(struct event *event)
{
    if (events.ringbuf_output(event, sizeof *event, 0))
        count(COUNT_LOST_EVENTS, 1);
}

INLINE void report(u32 type, u32 profile, struct thread *thread, u64 value, u32 other)
{
    struct event event;
    describe_event(&event, type, profile, thread);
    event.value = value;
    event.other = other;
    send_event(&event);
}

INLINE bool report_file(u32 type, struct thread *thread, struct name *name, u64 value)
{
    struct named_event *record = events.ringbuf_reserve(sizeof(struct named_event));
    if (!record) {
        count(COUNT_LOST_EVENTS, 1);
        return false;
    }
    describe_event(&record->event, type, thread->profile, thread);
    record->event.value = value;
    copy(&record->name, name);
    events.ringbuf_submit(record, 0);
    return true;
}

INLINE bool may_report_call(struct thread *thread, u64 now)
{
    if (now - thread->reporting_since >= SECOND) {
        thread->reporting_since = now;
        thread->reported = 0;
    }
    return thread->reported++ < REPORTS_PER_SECOND;
}

/* An anomaly or a new sequence. */
INLINE void report_call(u32 type, struct thread *thread, struct profile *profile, u32 missing,
                        u64 now)
{
    struct event event;
    if (!may_report_call(thread, now)) {
        if (type == EVENT_ANOMALY)
            thread->skipped++;
        else
            count(COUNT_LOST_EVENTS, 1);
        return;
    }
    describe_event(&event, type, thread->profile, thread);
    event.serial = thread->serial;
    event.call = thread->call;
    event.missing = missing;
    event.other = profile->upgraded;
    event.filled = thread->window.filled;
    copy(&event.window, thread->window.calls);
    if (type == EVENT_ANOMALY) {
        event.value = thread->skipped;
        thread->skipped = 0;
    }
    send_event(&event);
}

INLINE void report_skipped(struct thread *thread)
{
    if (thread->skipped)
        report(EVENT_SKIPPED, thread->profile, thread, thread->skipped, 0);
    thread->skipped = 0;
}
