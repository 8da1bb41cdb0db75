/* Stopping an anomalous process, and keeping track of who else stops or resumes it. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/bursts.c"
#include "monitor/disturbance.c"
#include "monitor/events.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/policy.c"
#include "monitor/requests.c"
#include "monitor/shares.c"

#define SIGCONT 18
#define SIGSTOP 19
#define SIGTTOU 22
#define STOP_SIGNALS (0xfULL << (SIGSTOP - 1))

INLINE void identify_process(struct process_key *key, u64 task, struct host *host)
{
    u64 leader = leader_of(task);
    key->pid = visible_id(leader, host);
    key->started = read64(leader + AT_TASK_STARTED);
}

INLINE u64 delay_for(struct frame *frame, struct settings *settings)
{
    u64 delay = settings->max_delay, lfc = frame->lfc;
    if (lfc < 62 && settings->delay_unit <= delay >> lfc)
        delay = settings->delay_unit << lfc;
    u64 left = settings->max_hold > frame->held ? settings->max_hold - frame->held : 0;
    return delay < left ? delay : left;
}

/* Our SIGCONT would undo a stop that is already on its way. */
INLINE bool already_stopping(u64 task)
{
    u64 signal = read64(task + AT_TASK_SIGNAL);
    u64 pending = read64(signal + AT_SIGNAL_PENDING) | read64(task + AT_TASK_PENDING);
    return pending & ~read64(task + AT_TASK_BLOCKED) & STOP_SIGNALS ||
           read32(signal + AT_SIGNAL_STOPPING);
}

INLINE void record_ancestors(struct hold *hold, u64 task, struct host *host)
{
#pragma nounroll
    for (int i = 0; i < HOLD_ANCESTORS; i++) {
        task = leader_of(read64(task + AT_TASK_PARENT));
        hold->ancestors[i] = visible_id(task, host);
    }
}

/* The record comes first: a process is never stopped without one that says whom to resume. */
INLINE bool hold_process(struct thread *thread, u64 now, u64 delay)
{
    u64 task = current_task();
    struct host *host = get_host();
    struct hold *empty = get_zeroes();
    struct process_key key;
    if (!host || !empty || already_stopping(task))
        return false;
    identify_process(&key, task, host);
    if (!holds.lookup(&key))
        holds.insert(&key, empty);
    struct hold *hold = holds.lookup(&key);
    if (!hold) {
        count(COUNT_LOST_HOLDS, 1);
        return false;
    }
    if (__sync_val_compare_and_swap(&hold->state, HOLD_RELEASED, HOLD_ARMED) != HOLD_RELEASED)
        return false;
    if (!hold->since || now > hold->until + HOLD_LINGER)
        hold->since = now;
    hold->decided = now;
    hold->until = now + delay;
    hold->profile = thread->profile;
    hold->source = thread->frame.source;
    hold->foreign = 0;
    record_ancestors(hold, task, host);
    disturb_ancestors(task, hold->until);
    if (is_for_client(thread))
        disturb(EVERY_PROXY, hold->until + REACTION_TIME);
    if (!bpf_send_signal(SIGSTOP))
        return true;
    hold->state = HOLD_RELEASED;
    count(COUNT_LOST_HOLDS, 1);
    return false;
}

INLINE void delay_call(struct thread *thread, struct settings *settings, u64 now)
{
    if (!settings->delay_unit || !thread->frame.lfc || IS_EXIT(thread->call) ||
        !may_respond(thread, settings))
        return;
    u64 delay = delay_for(&thread->frame, settings);
    if (!delay || (!settings->dry_run && !hold_process(thread, now, delay)))
        return;
    if (!thread->frame.held && may_send(thread->profile, FILE_RECORD, COST_OF_A_REPORT))
        report(EVENT_DELAY, thread->profile, thread, .delay = delay, .dry_run = settings->dry_run);
    thread->frame.held += delay;
    if (!settings->dry_run)
        prolong_burst(&thread->frame.burst, delay);
}

INLINE bool has_default_action(u64 task, u64 signal)
{
    u64 actions = read64(task + AT_TASK_HANDLERS) + AT_HANDLERS_ACTIONS;
    return !read64(actions + (signal - 1) * SIZE_ACTION + AT_ACTION_HANDLER);
}

/* Runs under the target's signal lock, so it sees stops and resumptions in their true order. */
int on_signal_sent(struct bpf_raw_tracepoint_args *ctx)
{
    u64 signal = ctx->args[0], info = ctx->args[1], task = ctx->args[2];
    if (signal < SIGCONT || signal > SIGTTOU)
        return 0;
    struct host *host = get_host();
    struct settings *settings = get_settings();
    struct process_key key;
    if (!host || !settings)
        return 0;
    identify_process(&key, task, host);
    struct hold *hold = holds.lookup(&key);
    u64 now = bpf_ktime_get_ns();

    if (signal == SIGCONT) {
        if (hold && hold->state == HOLD_STOPPED) {
            hold->until = now;
            hold->state = HOLD_RELEASED;
        }
        stops.delete(&key);
        return 0;
    }
    if (signal == SIGSTOP && info == SENT_BY_KERNEL && hold && hold->state == HOLD_ARMED) {
        hold->state = HOLD_STOPPED;
        report(EVENT_STOPPED, 0, NULL, .changed_pid = key.pid);
        return 0;
    }
    if (hold && hold->state != HOLD_RELEASED)
        hold->foreign |= 1ULL << (signal - 1);
    if (has_default_action(task, signal) && (settings->delay_unit || stops.lookup(&key))) {
        struct stop stop = {0, now};
        if (info != SENT_BY_KERNEL)
            stop.sender = visible_id(leader_of(current_task()), host);
        stops.update(&key, &stop);
        if (stop.sender == key.pid)
            report(EVENT_STOPPED, 0, NULL);
    }
    return 0;
}
