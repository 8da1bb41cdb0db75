/* The system-call hook: a short path for a known call, and the full model for any other. */

#include "common/arch.c"
#include "common/call_ids.h"
#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/bursts.c"
#include "monitor/calibration.c"
#include "monitor/delay.c"
#include "monitor/disturbance.c"
#include "monitor/events.c"
#include "monitor/frame.c"
#include "monitor/maps.c"
#include "monitor/members.c"
#include "monitor/monitor.h"
#include "monitor/pairs.c"
#include "monitor/policy.c"
#include "monitor/preemption.c"
#include "monitor/requests.c"
#include "monitor/shares.c"
#include "monitor/signals.c"
#include "monitor/states.c"
#include "monitor/steps.c"
#include "monitor/threads.c"

#define PROT_EXEC 4

BPF_PROG_ARRAY(loader_stage, 1);

INLINE bool is_known(struct thread *thread, struct pairs *matrix, u64 row)
{
    u64 known = 0, columns = 0;
    /* sigreturn and restart_syscall never get an index, so they leave here too. */
    if (unlikely(!row))
        return false;
    opaque(row);
    if (unlikely(row >= TILE_ROWS))
        return false;
    u8 *cells = matrix->first.cells + (thread->set & 1) * TILE_CELLS + row * TILE_COLUMNS;
#pragma unroll
    for (int slot = 0; slot < WINDOW; slot++) {
        u64 column = index_of(matrix, thread->window.calls[slot]);
        columns |= column;
        opaque(column);
        known |= cells[column % TILE_COLUMNS] & 1 << slot;
        /* One slot at a time, or the compiler runs out of registers. */
        asm volatile("" : "+r"(known), "+r"(columns) : : "memory");
    }
    return columns < TILE_COLUMNS && !(thread->window.filled & ~known);
}

/* Reads no clock, and writes only to the thread's own state. */
INLINE bool take_known_call(struct thread *thread, u64 call)
{
    u32 id = thread->watched;
    struct pairs *matrix = pairs.lookup(&id);
    if (unlikely(!matrix || thread->pending >= thread->batch ||
                 thread->epoch != (u32)matrix->epoch))
        return false;
    u64 row = index_of(matrix, call);
    if (unlikely(!is_known(thread, matrix, row)))
        return row == IGNORED_INDEX;
    push_call(&thread->window, call);
    thread->pending++;
    return true;
}

/* Whether footprints may want the call. Servers send all day, but mostly name no address. */
INLINE bool may_be_access(u64 call)
{
    return IS_ACCESS(call) &&
           (call != CALL_SENDTO || saved_register(user_registers(), AT_ARGUMENT_5));
}

/* Returns false if the thread's state is still that of the program which it ran before. */
INLINE bool has_met_program(void *ctx, struct thread *thread, char *task)
{
    if (!thread->execs)
        thread->execs = exec_mark(task);
    if (thread->execs == exec_mark(task))
        return true;
    count_lost_call();
    late_exec.call(ctx, 0);
    return false;
}

int on_call(struct bpf_raw_tracepoint_args *ctx)
{
    char *task = (char *)bpf_get_current_task_btf();
    struct thread *thread = find_thread(*(u32 *)(task + AT_TASK_TID));
    if (!thread || !is_first_to_see_call(thread) ||
        (unlikely(thread->execs != exec_mark(task)) && !has_met_program(ctx, thread, task)) ||
        !thread->watched)
        return PASS_ON;
    if (unlikely(thread->gap))
        close_gap(thread);
    u64 call = call_id(task, ctx->args[1]);
    thread->call = call;
    if (unlikely(MAY_BE_SPECIAL >> call % 64 & 1)) {
        opaque(call);
        if (IS_SIGRETURN(call) && thread->signal_depth == 1) {
            resume_window(thread);
            return PASS_ON;
        }
        if (call == CALL_MMAP && saved_register(user_registers(), AT_ARGUMENT_3) & PROT_EXEC)
            stages.call(ctx, STAGE_LIBRARY);
        if (IS_ACCEPT(call))
            note_accept(thread);
        if (IS_URING_ENTER(call))
            thread->gap = GAP_IF_URING_SKIPPED;
    }
    if (unlikely(is_traced(thread)) && MAY_BE_STEP >> call % 64 & 1)
        tracer.call(ctx, 0);
    if (unlikely(may_be_access(call)))
        access_stages.call(ctx, STAGE_ACCESS);
    if (unlikely(!take_known_call(thread, call)))
        stages.call(ctx, STAGE_JUDGE);
    return PASS_ON;
}

/* Reached by a tail call, and goes on as on_call would have. */
int on_traced_call(struct bpf_raw_tracepoint_args *ctx)
{
    char *task = (char *)bpf_get_current_task_btf();
    struct thread *thread = find_thread(*(u32 *)(task + AT_TASK_TID));
    if (!thread)
        return PASS_ON;
    if (IS_STEP(thread->call))
        trace_step(thread, task, thread->call);
    u64 call = fresh(thread->call);
    if (may_be_access(call))
        access_stages.call(ctx, STAGE_ACCESS);
    if (!take_known_call(thread, call))
        stages.call(ctx, STAGE_JUDGE);
    return PASS_ON;
}

/* Footprints hand a call back by a tail call to this. */
int resume_call(struct bpf_raw_tracepoint_args *ctx)
{
    struct thread *thread = find_thread(current_tid());
    if (thread && !take_known_call(thread, thread->call))
        stages.call(ctx, STAGE_JUDGE);
    return PASS_ON;
}

/* Stands in while a call hook is replaced, so that no pair is made across a call that was missed.
 */
int on_unchecked_call(struct bpf_raw_tracepoint_args *ctx)
{
    struct thread *thread = find_thread(current_tid());
    if (thread)
        forget_history(thread);
    return PASS_ON;
}

int on_uring_operation(struct bpf_raw_tracepoint_args *ctx)
{
    struct thread *thread = find_thread(current_tid());
    if (!thread || !thread->watched)
        return PASS_ON;
    close_gap(thread);
    thread->gap = GAP_IF_URING_SKIPPED;
    u64 call = CALLS_URING + (u8)read32(ctx->args[0] + AT_URING_OPCODE);
    thread->call = call < CALL_IDS ? call : CALL_IDS - 1;
    if (IS_ACCEPT(call))
        note_accept(thread);
    if (IS_URING_ACCESS(call))
        access_stages.call(ctx, STAGE_ACCESS);
    if (!take_known_call(thread, thread->call))
        stages.call(ctx, STAGE_JUDGE);
    return PASS_ON;
}

INLINE u32 count_bits(u32 byte)
{
    byte -= byte >> 1 & 0x55;
    byte = (byte & 0x33) + (byte >> 2 & 0x33);
    return (byte + (byte >> 4)) & 0xf;
}

INLINE u32 score_of(u32 distances, u64 call, struct settings *settings)
{
    return count_bits(distances) << is_weighty(call, settings);
}

INLINE u32 is_housekeeping(u64 call)
{
    u64 place = call - HOUSEKEEPING_FROM, is_near = ((place >> 6) - 1) >> 63;
    /* Without a branch, or the verifier would walk every subset of the window. */
    opaque(is_near);
    return HOUSEKEEPING_CALLS >> place % 64 & is_near;
}

/* A runtime manages its memory at any moment, so every pair with such a call is new at some time.
 */
INLINE bool is_only_housekeeping(struct thread *thread, struct pairs *matrix, u32 missing)
{
    u32 slots = -is_housekeeping(thread->call);
#pragma unroll
    for (int slot = 0; slot < WINDOW; slot++)
        slots |= is_housekeeping(thread->window.calls[slot]) << slot;
    return !(missing & ~slots) && index_of(matrix, thread->call);
}

INLINE void learn_call(struct thread *thread, struct profile *profile, struct pairs *matrix,
                       struct settings *settings, u32 untrained, u64 now)
{
    if (is_only_housekeeping(thread, matrix, untrained) || take_trickle(profile))
        __sync_fetch_and_add(&profile->last_mod_count, 1);
    else
        note_modification(thread->profile, profile);
    learn_pairs(thread->profile, matrix, &thread->window, thread->call, untrained);
    note_lesson(profile, thread->call, now);
    note_new_pairs(&thread->episode, score_of(untrained, thread->call, settings));
}

INLINE void judge_call(struct thread *thread, struct profile *profile, struct pairs *matrix,
                       struct settings *settings, u64 now)
{
    u32 id = thread->profile;
    u64 missing = ~known_pairs(id, matrix, &thread->window, thread->call);
    u32 untrained = missing & thread->window.filled;
    u32 anomalous = thread->set == SET_TEST ? missing >> 8 & thread->window.filled : 0;

    /* Running a program or opening a connection out of the blue is no way to react to us. */
    if (anomalous && !thread->frame.lfc &&
        score_of(anomalous, thread->call, settings) < 2 * WINDOW && is_disturbed(profile, now)) {
        thread->was_disturbed = 1;
        count(COUNT_CALLS, 1);
        return;
    }
    thread->serial++;
    thread->episode.calls++;
    if (anomalous || thread->frame.lfc)
        count_scattered(thread, profile, settings,
                        advance_frame(thread, score_of(anomalous, thread->call, settings), now));
    if (anomalous) {
        __sync_fetch_and_add(&profile->anomalies, 1);
        join_burst(thread, anomalous, now);
        if (report_call(EVENT_ANOMALY, thread, profile, anomalous, now, kind_of(thread, settings)))
            thread->just_reported = score_of(anomalous, thread->call, settings);
        check_tolerize_limit(thread, profile, settings);
    }
    if (!untrained) {
        __sync_fetch_and_add(&profile->last_mod_count, 1);
        assign_index(matrix, thread->call);
    } else if (!anomalous || !thread->frame.dense) {
        learn_call(thread, profile, matrix, settings, untrained, now);
        /* The daemon takes a request's pairs back if that request turns out to be an attack. */
        if (!anomalous && (settings->log_new_sequences || is_for_client(thread)) &&
            !report_call(EVENT_NEW_SEQUENCE, thread, profile, untrained, now, ORDINARY_RECORD) &&
            settings->log_new_sequences)
            count_lost_event(thread->profile);
    }
    __sync_fetch_and_add(&profile->train_count, 1);
    count(COUNT_CALLS, 1);
    push_call(&thread->window, thread->call);
    freeze_if_stable(profile, settings);
    delay_call(thread, settings, now);
}

/* Catches up with what changed since the thread last came this way. False if it is now ignored. */
INLINE bool catch_up(struct thread *thread, struct profile *profile, struct settings *settings)
{
    flush_calls(thread, profile);
    apply_pardon(thread);
    if (thread->has_accepted && !profile->serves)
        profile->serves = 1;
    choose_tracing(thread, profile, settings);
    if (thread->generation != (u32)settings->generation) {
        thread->generation = settings->generation;
        forget_history(thread);
    }
    thread->mode = mode_among(~unmet_rules(), profile, thread->unit_rules, settings);
    if (thread->mode != MODE_IGNORE)
        return true;
    thread->watched = 0;
    return false;
}

/* The slow path, reached by a tail call. */
int judge(struct bpf_raw_tracepoint_args *ctx)
{
    struct settings *settings = get_settings();
    struct thread *thread = find_thread(current_tid());
    if (!thread || !settings)
        return PASS_ON;
    if (thread->refusing)
        thread->refusing--;
    if (thread->awaits == AWAITS_PROGRAM)
        loader_stage.call(ctx, 0);
    if (IS_SIGRETURN(thread->call)) {
        return_from_handler(thread);
        return PASS_ON;
    }
    u32 id = thread->profile;
    struct profile *profile = profiles.lookup(&id);
    if (!profile) { /* evicted just as this program started */
        thread->watched = thread->profile = 0;
        report(EVENT_ADOPT, 0, NULL, .changed_pid = thread->pid);
        return PASS_ON;
    }
    make_normal_if_due(id, profile, settings);
    /* Read first, so that a command which this call misses is later than all that it decides. */
    u64 now = bpf_ktime_get_ns();
    if (!catch_up(thread, profile, settings) || is_restart(thread))
        return PASS_ON;
    struct pairs *matrix = pairs_of(id);
    if (!matrix) {
        count(COUNT_LOST_PAIRS, 1);
        push_call(&thread->window, thread->call);
        return PASS_ON;
    }
    thread->epoch = fresh(matrix->epoch);
    thread->set = is_detecting(fresh(profile->state)) ? SET_TEST : SET_TRAIN;
    if (thread->episode.calls >= EPISODE_CALLS)
        end_episode(&thread->episode, profile);
    thread->just_reported = 0;
    end_disturbance(thread, profile, now);
    if (index_of(matrix, thread->call) != IGNORED_INDEX)
        judge_call(thread, profile, matrix, settings, now);
    bool needs_care = thread->frame.lfc | thread->refusing | thread->was_disturbed;
    thread->batch = needs_care ? 0 : next_batch(profile, settings);
    if (thread->just_reported || thread->unread_path)
        stages.call(ctx, STAGE_ANOMALY);
    return PASS_ON;
}
