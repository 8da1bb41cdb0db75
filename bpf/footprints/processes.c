/* Keeping each process in its service through fork, exec and exit. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "footprints/calls.c"
#include "footprints/footprints.h"
#include "footprints/lookup.c"
#include "footprints/maps.c"
#include "footprints/names.c"
#include "footprints/origins.c"
#include "footprints/programs.c"
#include "monitor/late_exec.c"
#include "monitor/preemption.c"
#include "monitor/requests.c"

#define PASSED_ON_WITHIN (2 * SECOND)

INLINE void remove_member(u32 tgid)
{
    struct member *member = member_slot(tgid);
    if (member && __sync_val_compare_and_swap(&member->owner, tgid, 0) != tgid)
        more_members.delete(&tgid);
}

INLINE struct member *add_member(u32 tgid, struct member *model)
{
    struct member *member = member_slot(tgid);
    remove_member(tgid);
    if (!member || !model)
        return NULL;
    if (__sync_val_compare_and_swap(&member->owner, 0, SLOT_BEING_FILLED)) {
        more_members.update(&tgid, model);
        member = more_members.lookup(&tgid);
    } else {
        bpf_probe_read_kernel(&member->service, sizeof *member - sizeof member->owner,
                              &model->service);
    }
    if (member)
        __sync_lock_test_and_set(&member->owner, tgid);
    else
        count_loss(COUNT_LOST_MEMBERS);
    return member;
}

INLINE struct member *member_of(u64 task)
{
    u32 tgid = read32(task + AT_TASK_TGID);
    return find_member(tgid);
}

INLINE u64 user_namespace_of(u64 task)
{
    return read64(read64(task + AT_TASK_OWN_CREDENTIALS) + AT_CREDENTIALS_NAMESPACE);
}

int on_member_fork(struct bpf_raw_tracepoint_args *ctx)
{
    u32 tid = read32(ctx->args[0] + AT_TASK_TID);
    struct member *parent = current_member();
    if (tid != read32(ctx->args[0] + AT_TASK_TGID))
        return 0;
    if (!parent) {
        if (find_member(tid)) /* left by a process whose exit was missed */
            remove_member(tid);
        return 0;
    }
    struct member *child = add_member(tid, parent);
    if (child) {
        child->flags = (child->flags | IS_FORKED) & ~HAS_WAITED;
        child->uncounted[0] = child->uncounted[1] = 0;
    }
    if (user_namespace_of(ctx->args[0]) != user_namespace_of(current_task()) &&
        (parent = charged_member())) {
        hold_work(MOMENT_AFTER);
        examine_privilege(parent, PRIVILEGE_USER_NAMESPACE);
    }
    return 0;
}

int on_member_exit(struct bpf_raw_tracepoint_args *ctx)
{
    u32 tgid = bpf_get_current_pid_tgid() >> 32;
    if (read32(read64(current_task() + AT_TASK_SIGNAL) + AT_SIGNAL_LIVE))
        return PASS_ON;
    struct member *member = find_member(tgid);
    if (member) {
        hand_in_counts(member);
        remove_member(tgid);
    }
    return PASS_ON;
}

/*
 * A process that serves clients may pass a reload on, but cannot begin one. Nor can a worker that
 * signals its master, as PostgreSQL's do every minute.
 */
int on_member_signalled(struct bpf_raw_tracepoint_args *ctx)
{
    if (!is_reload_signal(ctx->args[0]))
        return 0;
    struct member *target = member_of(ctx->args[2]), *sender = current_member();
    u64 now = bpf_ktime_get_ns();
    if (!target)
        return 0;
    bool is_to_master = sender && sender->flags & IS_FORKED &&
                        read32(read64(current_task() + AT_TASK_PARENT) + AT_TASK_TGID) ==
                            read32(ctx->args[2] + AT_TASK_TGID);
    if (!sender || sender->origin != target->origin ||
        !(sender->flags & IS_SERVING || is_to_master))
        target->signalled_at = now;
    else if (now - sender->signalled_at < PASSED_ON_WITHIN)
        target->signalled_at = sender->signalled_at;
    return 0;
}

int on_member_moved(struct bpf_raw_tracepoint_args *ctx)
{
    u64 task = ctx->args[2];
    struct member *member = member_of(task);
    hold_work(MOMENT_AFTER);
    struct work *work = get_work();
    /* A child that moves before its exec, as each of systemd's does, is placed at that exec. */
    if (!member || !work || member->flags & IS_FORKED)
        return 0;
    work->task = task;
    run(FN_FIND_UNIT_OF_TASK, 0);
    if (work->unit != member->unit && begin_access(member, FOUND_MOVED, IS_ADOPTED)) {
        work->task = task;
        run(FN_SEND_ACCESS, BUDGET_ORIGINS);
    }
    return 0;
}

INLINE u64 hash_user_text(struct work *work, u64 hash, u64 text, u64 length)
{
    clear_text(work);
    opaque(length);
    if (length > HASHED_TEXT_BYTES)
        length = HASHED_TEXT_BYTES;
    bpf_probe_read_user(work->text, length, (void *)text);
    return hash_text(work, hash);
}

/* `node app.js` is another service in another folder, and Java names its class last. */
INLINE u64 hash_command(struct work *work, u32 profile, u64 seed)
{
    u64 memory = read64(work->task + AT_TASK_MEMORY), start = read64(memory + AT_MEMORY_ARGUMENTS);
    u64 end = read64(memory + AT_MEMORY_ARGUMENTS_END),
        cwd = root_path_of(work->task) - AT_FS_ROOT + AT_FS_CWD;
    u64 folder = read64(read64(cwd + AT_PATH_DENTRY) + AT_DENTRY_INODE);
    u64 hash = stir(stir(seed, profile), (u32)bpf_get_current_uid_gid());
    hash = stir(stir(hash, read64(folder + AT_INODE_SUPER)), read64(folder + AT_INODE_NUMBER));
    hash =
        hash_user_text(work, stir(hash, read32(folder + AT_INODE_GENERATION)), start, end - start);
    if (end - start > HASHED_TEXT_BYTES)
        hash = hash_user_text(work, hash, end - HASHED_TEXT_BYTES, HASHED_TEXT_BYTES);
    return hash;
}

/* Returns the kind of origin that this exec brings the process into, or 0 if it stays as it is. */
INLINE u32 place_at_exec(struct member *member, struct work *work, struct thread *thread,
                         struct host *host)
{
    bool logs_in = thread->role == ROLE_LOGIN;
    if (member->flags & IS_LOGIN && !logs_in && works_for_a_user(member, work->task))
        leave_service(member);
    member->flags &= ~IS_SESSION;
    if (work->unit != member->unit) {
        leave_service(member);
        member->unit = work->unit;
        if (work->unit) {
            enter_service(member, work->unit, IS_FROM_START);
            return FOUND_UNIT;
        }
    }
    if (begins_container(member, work->task, thread, host)) {
        leave_service(member);
        enter_service(member, ~member->command, IS_FROM_START | IS_CONTAINER);
        return FOUND_CONTAINER;
    }
    u64 command = member->command;
    if (is_charged(member) || !service_of_origin.lookup(&command))
        return 0;
    leave_service(member);
    enter_service(member, command, IS_FROM_START);
    return FOUND_LISTENER;
}

/* Reached by a tail call from the monitor's own hook, which has chosen the new program's profile.
 */
int on_member_exec(struct bpf_raw_tracepoint_args *ctx)
{
    struct footprint_settings *settings = get_footprint_settings();
    struct thread *thread = find_thread(current_tid());
    struct member *member = current_member();
    struct host *host = get_host();
    hold_work(MOMENT_AFTER);
    struct work *work = get_work();
    if (!settings || !thread || !host || !work || thread->role == ROLE_DAEMON)
        return PASS_ON;
    if (!member && !(member = add_member(current_tid(), get_zeroes())))
        return PASS_ON;
    work->task = current_task();
    member->command = hash_command(work, thread->profile, settings->seed);
    run(FN_FIND_UNIT_OF_TASK, 0);
    u32 entered = place_at_exec(member, work, thread, host);
    /* A service that has clients cannot shed what it starts by running login. */
    if (thread->role == ROLE_LOGIN && !(member->flags & IS_SERVING))
        member->flags |= IS_LOGIN;
    if (thread->role == ROLE_LOGIN || entered)
        member->session = AT_TASK_SESSION > 0 ? read32(work->task + AT_TASK_SESSION) : 0;
    member->flags &= ~IS_FORKED;
    if (entered)
        announce(member, entered, current_task(), 0);
    work->moment = MOMENT_EXEC;
    if (is_charged(member))
        examine_program(member, program_of_exec(ctx), entered ? IS_ENTRY : 0,
                        read64(current_task() + AT_TASK_PARENT));
    member->flags &= ~HAS_PASSED_CHECK;
    /* A server that runs itself again is starting a worker, which has no client yet. */
    struct thread *parent = parent_thread(current_task());
    if (parent && parent->profile == thread->profile && thread->role != ROLE_SHELL &&
        thread->role != ROLE_LOGIN && !(member->flags & IS_LOGIN))
        member->flags &= ~IS_SERVING;
    return PASS_ON;
}
