/* fork, exec and exit. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "common/parameters.c"
#include "monitor/applets.c"
#include "monitor/context.c"
#include "monitor/events.c"
#include "monitor/frame.c"
#include "monitor/identity.c"
#include "monitor/late_exec.c"
#include "monitor/libraries.c"
#include "monitor/maps.c"
#include "monitor/members.c"
#include "monitor/monitor.h"
#include "monitor/paths.c"
#include "monitor/policy.c"
#include "monitor/preemption.c"
#include "monitor/refusal.c"
#include "monitor/requests.c"
#include "monitor/roots.c"
#include "monitor/runs.h"
#include "monitor/scratch.c"
#include "monitor/shares.c"
#include "monitor/steps.c"
#include "monitor/threads.c"

#define LOGIN_GRACE (30 * SECOND)
#define SLASH_ENV 0x766e652f
#define AT_OLD_TID 16 /* in the perf event of sched_process_exec */

BPF_TABLE("lru_hash", u32, struct loading, loadings, 1024);

INLINE void set_ids(struct thread *thread, u64 task, struct host *host)
{
    u64 leader = leader_of(task);
    thread->pid = visible_id(leader, host);
    thread->tid = task == leader ? thread->pid : visible_id(task, host);
}

/* On sched_wakeup_new, which is never preempted or skipped, and sees io_uring's threads too. */
int on_fork(struct bpf_raw_tracepoint_args *ctx)
{
    u64 task = ctx->args[0];
    u32 tid = read32(task + AT_TASK_TID);
    struct settings *settings = get_settings();
    struct host *host = get_host();
    remove_thread(tid); /* left behind if a thread died in the middle of exec */
    struct thread *parent = find_thread(current_tid());
    if (!parent || !settings || !host ||
        (parent->role != ROLE_DAEMON && left_scope(task, settings)))
        return 0;
    note_skips();
    struct thread *child = add_thread(tid, parent);
    if (!child)
        return 0;
    set_ids(child, task, host);
    child->pending = child->skipped = child->reported = child->frame.uncounted = 0;
    child->skipped_lfc = child->skipped_score = child->skipped_pairs = 0;
    child->described_at = child->unread_path = child->has_accepted = child->refusing = 0;
    if (child->pid == child->tid) {
        child->forked_by = current_tid();
        child->parent_request = parent->request;
        child->frame.peer_is_inherited = 1;
        if (parent->pid == 1 || cgroup_of(task) != cgroup_of(current_task()))
            leave_request(child);
    }
    log_fork(parent, child);
    /* Its first call then decides whether it is traced. */
    child->tracing = child->batch = child->sighting = 0;
    child->episode = (struct episode){};
    if (child->frame.lfc && is_exempt(parent))
        clear(&child->frame);
    return 0;
}

int on_exit(struct bpf_raw_tracepoint_args *ctx)
{
    u32 tid = current_tid();
    struct settings *settings = get_settings();
    struct thread *thread = find_thread(tid);
    if (!thread || !settings)
        return PASS_ON;
    note_skips();
    leave_profile(thread, settings);
    remove_thread(tid);
    return PASS_ON;
}

int on_cgroup_move(struct bpf_raw_tracepoint_args *ctx)
{
    struct settings *settings = get_settings();
    struct host *host = get_host();
    u64 task = ctx->args[2];
    struct thread *moved = find_thread(read32(task + AT_TASK_TID));
    if (moved)
        leave_request(moved);
    if (!settings || !host || (settings->scope != SCOPE_CGROUP && !settings->has_units))
        return 0;
    if ((moved || (settings->scope == SCOPE_CGROUP && in_cgroup(task, settings->scope_id))) &&
        may_send(0, ORDINARY_RECORD, sizeof(struct event)))
        report(EVENT_ADOPT, 0, NULL, .changed_pid = visible_id(leader_of(task), host));
    return 0;
}

/* The state that a process brings to exec, under its leader's tid. NULL if it is out of scope. */
INLINE struct thread *thread_at_exec(struct scratch *work, u32 old_tid, struct settings *settings)
{
    u32 tid = current_tid();
    struct thread *thread = find_thread(old_tid);
    bool is_ours = thread && thread->role == ROLE_DAEMON;
    bool in_scope =
        settings->scope == SCOPE_FOLLOW ? !!thread : !left_scope(current_task(), settings);
    if (thread)
        leave_profile(thread, settings);
    if (thread && old_tid == tid && (in_scope || is_ours))
        return thread;
    copy(&work->thread, thread ? (void *)thread : get_zeroes());
    remove_thread(old_tid);
    return in_scope || is_ours ? add_thread(tid, &work->thread) : NULL;
}

INLINE bool interpreter_is_env(struct scratch *work, u64 program)
{
    u64 name = read64(program + AT_BINPRM_INTERPRETER);
    s64 size = bpf_probe_read_kernel_str(work->script, sizeof work->script, (void *)name);
    return size > 4 && read32(name + size - 5) == SLASH_ENV;
}

INLINE void name_program(struct scratch *work, u64 program, struct host *host)
{
    u64 file = read64(program + AT_BINPRM_FILE), name = read64(program + AT_BINPRM_NAME);
    work->run_path = name;
    work->loader = 0;
    if (!is_interpreted(program)) {
        use_own_arguments(work);
        name_executable(work, file, current_task(), host);
        return;
    }
    s64 size = bpf_probe_read_kernel_str(work->script, sizeof work->script, (void *)name);
    name_script(work, size > 0 ? size - 1 : 0, file, current_task(), host);
}

/* The normal profile that answers for this exec: the caller's own, or the one behind its frame. */
INLINE u32 normal_starter(struct thread *thread)
{
    u32 id = thread->frame.lfc ? thread->frame.source : thread->profile;
    struct profile *profile = profiles.lookup(&id);
    bool starts_anything = thread->role != ROLE_NONE || thread->pid == 1;
    return profile && profile->state == STATE_NORMAL && !starts_anything ? id : 0;
}

INLINE void switch_program(struct scratch *work, struct thread *thread, u32 listed,
                           struct settings *settings)
{
    if (thread->frame.lfc && is_exempt(thread))
        clear(&thread->frame);
    /* Message-of-the-day and profile scripts can stall a login as surely as sshd can. */
    if (thread->role == ROLE_LOGIN)
        thread->grace_until = bpf_ktime_get_ns() + LOGIN_GRACE;
    /* Run by anyone else, such a program earns neither that grace nor a blind eye. */
    if (listed >= ROLE_LOGIN && !runs_as_root(current_task()))
        listed = ROLE_SYSTEM;
    note_login(thread, listed);
    thread->role = role_after(listed, thread->role);
    enter_profile(work, thread, settings);
    if (thread->frame.lfc)
        thread->frame.touched = bpf_ktime_get_ns();
    /* A program is new only once, so past the share it still alerts, without its context. */
    if (work->finding == CREATED && work->starter &&
        has_ring_room(work->starter, EXEC_RECORD, COST_OF_A_REPORT))
        report_context_and_peer(thread, settings);
    report_finding(work, thread);
}

/* Anyone can give a file such a name, and would then choose whose profile it gets. */
INLINE bool is_loader(u64 file)
{
    return is_loader_name(start_of_name(read64(file + AT_FILE_PATH + AT_PATH_DENTRY))) &&
           !read32(read64(file + AT_FILE_INODE) + AT_INODE_UID);
}

/* Returns what the thread awaits. Its starter answers for the program, and not for the loader. */
INLINE u32 note_starter(struct scratch *work, struct thread *thread, u64 program)
{
    u32 tid = current_tid();
    struct loading loading = {.starter = work->starter = normal_starter(thread)};
    if (is_interpreted(program))
        return interpreter_is_env(work, program) ? AWAITS_INTERPRETER : AWAITS_NOTHING;
    if (!is_loader(read64(program + AT_BINPRM_FILE)) || loadings.update(&tid, &loading))
        return AWAITS_NOTHING;
    work->starter = 0;
    return AWAITS_PROGRAM;
}

INLINE void take_exec(struct bpf_raw_tracepoint_args *ctx, u32 old_tid)
{
    hold_scratch();
    u64 program = program_of_exec(ctx);
    struct settings *settings = get_settings();
    struct scratch *work = get_scratch();
    struct host *host = get_host();
    if (!settings || !work || !host || !visible_id(current_task(), host))
        return;
    if (!thread_at_exec(work, old_tid, settings))
        return;
    work->user = paying_user(current_task());
    /* No pointer to the thread is held across these loops: the verifier would walk them twice. */
    name_program(work, program, host);
    place_root(work, current_task(), host);
    find_unit(work, current_task(), settings);

    struct thread *thread = find_thread(current_tid());
    if (!thread)
        return;
    thread->execs = exec_mark((char *)bpf_get_current_task_btf());
    if (thread->role == ROLE_DAEMON)
        return;
    set_ids(thread, current_task(), host);
    forget_history(thread);
    report_unread_program(&work->inquiry, thread, program);
    thread->described_at = 0;
    keep_command_line(thread, settings);
    u32 listed = listed_role(work);
    if (must_refuse(thread, settings) &&
        !is_way_back_in(listed, read64(program + AT_BINPRM_FILE)) &&
        kill_at_exec(thread, work, settings))
        return;
    thread->unit_rules = work->thread.unit_rules;
    u64 awaited = thread->awaits;
    thread->awaits = note_starter(work, thread, program);
    if (awaited == AWAITS_INTERPRETER)
        note_interpreter(work, thread);
    else
        switch_program(work, thread, listed, settings);
}

/* Whichever comes first handles an exec: this hook, its backup, or the backup at the next call. */
int on_exec(struct bpf_raw_tracepoint_args *ctx)
{
    struct thread *thread = find_thread(current_tid());
    u32 old_tid = current_tid();
    if (thread && thread->execs == exec_mark((char *)bpf_get_current_task_btf()))
        return PASS_ON;
    if (!parameter(IS_BACKUP))
        old_tid = ctx->args[1];
    else if (!thread)
        old_tid = read32((u64)ctx + AT_OLD_TID);
    take_exec(ctx, old_tid);
    access_stages.call(ctx, STAGE_EXEC);
    return PASS_ON;
}
