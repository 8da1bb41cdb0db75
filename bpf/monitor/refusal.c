/* Refusing exec to a thread whose frame is too dense. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/context.c"
#include "monitor/disturbance.c"
#include "monitor/events.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/paths.c"
#include "monitor/policy.c"
#include "monitor/scratch.c"
#include "monitor/shares.c"
#include "monitor/threads.c"

#define SIGKILL 9
#define EPERM 1
#define SETUID_BIT 04000

INLINE bool must_refuse(struct thread *thread, struct settings *settings)
{
    /* Otherwise ordinary calls would empty the frame, and a second try would get through. */
    bool is_retry = thread->frame.was_refused && settings->deny_exec_lfc <= FRAME;
    return (thread->frame.lfc >= settings->deny_exec_lfc || is_retry) &&
           may_respond(thread, settings);
}

/*
 * Our commands and the login path may always start, but only as root: anyone can run sshd with a
 * preloaded library of their own.
 */
INLINE bool is_way_back_in(u32 role, u64 file)
{
    u64 inode = read64(file + AT_FILE_INODE);
    bool as_root = runs_as_root(current_task()) ||
                   (read32(inode + AT_INODE_MODE) & SETUID_BIT && !read32(inode + AT_INODE_UID));
    return role > ROLE_SHELL && as_root;
}

INLINE bool is_interpreted(u64 program)
{
    return read64(program + AT_BINPRM_INTERPRETER) != read64(program + AT_BINPRM_NAME);
}

INLINE void report_refusal(struct thread *thread, struct scratch *work, struct settings *settings,
                           u64 refusal)
{
    if (!may_send(thread->profile, EXEC_RECORD, COST_OF_A_REPORT))
        return;
    report_context_and_peer(thread, settings);
    report_file(EVENT_REFUSAL, thread, &work->program, refusal);
}

/* The LSM hook bprm_check_security. Where it is missing, on_exec kills the process instead. */
int on_exec_check(u64 *arguments)
{
    u64 program = read64((u64)arguments);
    struct settings *settings = get_settings();
    struct host *host = get_host();
    struct thread *thread = find_thread(current_tid());
    if (!settings || !host || !thread)
        return 0;
    if (thread->role == ROLE_DAEMON)
        return settings->probing_refusal ? -EPERM : 0;
    /* A script comes by twice, and the first time decides. */
    if (settings->dry_run || is_interpreted(program) || !must_refuse(thread, settings))
        return 0;
    hold_scratch();
    struct scratch *work = get_scratch();
    if (!work)
        return 0;
    u64 file = read64(program + AT_BINPRM_FILE);
    name_file(work, file, current_task(), host);
    if (is_way_back_in(listed_role(work), file))
        return 0;
    report_refusal(thread, work, settings, REFUSAL_LSM);
    thread->frame.was_refused = 1;
    disturb_ancestors(current_task(), bpf_ktime_get_ns());
    return -EPERM;
}

/* Returns true if the new program will never run an instruction. */
INLINE bool kill_at_exec(struct thread *thread, struct scratch *work, struct settings *settings)
{
    if (!settings->dry_run && bpf_send_signal(SIGKILL)) {
        count(COUNT_LOST_HOLDS, 1);
        return false;
    }
    report_refusal(thread, work, settings, settings->dry_run ? REFUSAL_DRY_RUN : REFUSAL_KILL);
    if (!settings->dry_run)
        disturb_ancestors(current_task(), bpf_ktime_get_ns());
    return !settings->dry_run;
}
