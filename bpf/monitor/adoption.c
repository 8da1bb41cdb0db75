/* Taking on a thread that was already running. The daemon runs this program itself. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/applets.c"
#include "monitor/identity.c"
#include "monitor/lifecycle.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/paths.c"
#include "monitor/policy.c"
#include "monitor/roots.c"
#include "monitor/scratch.c"
#include "monitor/shares.c"
#include "monitor/threads.c"

/* The task behind an open /proc/PID/task/TID, which no reuse of the number can confuse. */
INLINE u64 task_of_directory(u64 descriptor)
{
    u64 inode = read64(open_file(descriptor) + AT_FILE_INODE);
    u64 link = read64(read64(inode - AT_PROC_INODE + AT_PROC_PID) + AT_PID_TASKS);
    return link ? link - AT_TASK_PID_LINKS : 0;
}

INLINE u32 parent_role(u64 task)
{
    struct thread *parent = find_thread(read32(read64(task + AT_TASK_PARENT) + AT_TASK_TID));
    return parent ? parent->role : ROLE_NONE;
}

INLINE void name_running_script(struct scratch *work, u64 task, u64 script, u64 interpreter,
                                struct host *host)
{
    s64 size = bpf_probe_read_user_str(work->script, sizeof work->script, (void *)script);
    begin_name(work, interpreter);
    work->program.flags = NAME_SCRIPT;
    work->dentry = read64(root_path_of(task) + AT_PATH_DENTRY);
    prepend_verbatim(work, size > 0 ? size - 1 : 0);
    finish_name(work, task, host);
}

/* Brings a known thread in line with its cgroup and the rules. False if it needs a profile. */
INLINE bool refresh(struct thread *thread, struct scratch *work)
{
    thread->unit_rules = work->thread.unit_rules;
    thread->batch = 0;
    thread->watched = thread->profile;
    /* A script's name came from its arguments, which the process can rewrite. */
    u32 listed = listed_role(work);
    if (!(work->program.flags & NAME_SCRIPT) && thread->role != ROLE_OWN &&
        (listed == ROLE_NONE || thread->role == ROLE_NONE))
        thread->role = role_after(listed, ROLE_NONE);
    u32 id = thread->profile;
    return profiles.lookup(&id) || thread->role == ROLE_OWN;
}

/*
 * Arguments: the thread's directory; whether it is ours; any script's path; that script's
 * interpreter, or the program that the loader runs; and the start and end of its command line.
 */
int adopt(struct bpf_raw_tracepoint_args *ctx)
{
    u64 task = task_of_directory(ctx->args[0]);
    u64 execs = read64(task + AT_TASK_EXECS);
    u64 file = read64(read64(task + AT_TASK_MEMORY) + AT_MEMORY_EXECUTABLE);
    u32 tid = read32(task + AT_TASK_TID);
    struct settings *settings = get_settings();
    hold_scratch();
    struct scratch *work = get_scratch();
    struct host *host = get_host();
    if (!settings || !work || !host || !file || read32(task + AT_TASK_FLAGS) & PF_KTHREAD)
        return ADOPT_SKIPPED;

    clear(&work->thread);
    set_ids(&work->thread, task, host);
    if (ctx->args[1]) {
        work->thread.role = ROLE_DAEMON;
        remove_thread(tid);
        add_thread(tid, &work->thread);
        return ADOPT_NEW;
    }
    work->run_path = work->starter = work->loader = 0;
    work->arguments = ctx->args[4];
    work->arguments_end = ctx->args[5];
    if (ctx->args[3])
        file = open_file(ctx->args[3]);
    if (ctx->args[2])
        name_running_script(work, task, ctx->args[2], file, host);
    else
        name_executable(work, file, task, host);
    place_root(work, task, host);
    find_unit(work, task, settings);
    work->user = paying_user(task);
    bool outside = left_scope(task, settings);
    work->thread.role = role_after(listed_role(work), parent_role(task));
    if (work->thread.role == ROLE_OWN && !runs_as_root(task))
        work->thread.role = ROLE_SYSTEM;

    struct thread *known = find_thread(tid);
    if (known && known->role == ROLE_DAEMON)
        return ADOPT_SKIPPED;
    if (outside) {
        remove_thread(tid);
        return ADOPT_SKIPPED;
    }
    if (known && refresh(known, work))
        return ADOPT_REFRESHED;
    enter_profile(work, &work->thread, settings);
    report_finding(work, &work->thread);
    known = find_thread(tid);
    if (known) {
        if (read64(task + AT_TASK_EXECS) == execs) {
            known->root = work->thread.root;
            known->profile = work->thread.profile;
            known->watched = work->thread.watched;
        }
        return ADOPT_REFRESHED;
    }
    add_thread(tid, &work->thread);
    /* An exit or exec in the meantime found no state to clean up. */
    if (read32(task + AT_TASK_FLAGS) & PF_EXITING || read64(task + AT_TASK_EXECS) != execs) {
        remove_thread(tid);
        return ADOPT_RETRY;
    }
    return ADOPT_NEW;
}
