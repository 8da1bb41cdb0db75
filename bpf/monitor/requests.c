/* Whom a thread works for: a client, an administrator who has logged in, or root's signal. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/threads.c"

/* SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM and SIGWINCH. */
#define RELOAD_SIGNALS (1 << 1 | 1 << 2 | 1 << 3 | 1 << 10 | 1 << 12 | 1 << 15 | 1 << 28)
#define SENT_BY_KERNEL 1
#define NO_SESSION 0xffffffff

INLINE bool is_for_client(struct thread *thread)
{
    return thread->request & FOR_CLIENT;
}

INLINE void note_accept(struct thread *thread)
{
    u32 kind = thread->role == ROLE_LOGIN && thread->request % 4 != FOR_CLIENT ? FOR_LOGIN_CLIENT
                                                                               : FOR_CLIENT;
    thread->request = (bpf_ktime_get_ns() >> REQUEST_TIME_SHIFT & ~3) | kind;
    thread->has_accepted = 1;
    thread->turned_at = bpf_jiffies64();
}

/*
 * systemd and container runtimes take clients too. What they start for one is a service of its own,
 * which they put in another cgroup.
 */
INLINE void leave_request(struct thread *thread)
{
    if (thread->request % 4 == FOR_CLIENT && !thread->has_accepted)
        thread->request = FOR_NOBODY;
}

INLINE u32 audit_session(u64 task)
{
    return AT_TASK_SESSION > 0 ? read32(task + AT_TASK_SESSION) : NO_SESSION;
}

INLINE bool leads_session(u64 task)
{
    return read32(read64(task + AT_TASK_SIGNAL) + AT_SIGNAL_LEADS_SESSION);
}

/*
 * Called at an exec, with the role that the thread is leaving. A service's request cannot become
 * a login by running login, and nor can what sshd runs before it knows the user.
 */
INLINE void note_login(struct thread *thread, u32 next_role)
{
    u64 task = current_task();
    if (thread->request % 4 == FOR_CLIENT || next_role == ROLE_LOGIN)
        return;
    if (thread->role == ROLE_LOGIN ? leads_session(task) || audit_session(task) != NO_SESSION
                                   : thread->role == ROLE_SHELL && !is_for_client(thread))
        thread->request = FOR_LOGIN;
}

INLINE bool is_reload_signal(u32 signal)
{
    return signal < 32 && RELOAD_SIGNALS >> signal & 1;
}

/*
 * A unit's reload command may run as the unit's user. Whoever serves a client commands nobody,
 * except in a login, where that is most likely a pane of tmux.
 */
INLINE bool may_command(u64 sender, struct host *host)
{
    struct thread *thread = find_thread(current_tid());
    if (thread && is_for_client(thread) && audit_session(sender) == NO_SESSION)
        return false;
    return runs_as_root(sender) || (thread && thread->request == FOR_LOGIN) ||
           visible_id(leader_of(read64(sender + AT_TASK_PARENT)), host) == 1;
}

int on_reload_signal(struct bpf_raw_tracepoint_args *ctx)
{
    if (!is_reload_signal(ctx->args[0]) || ctx->args[1] == SENT_BY_KERNEL)
        return 0;
    u64 target = leader_of(ctx->args[2]), sender = current_task(), now = bpf_ktime_get_ns();
    struct thread *told = find_thread(read32(target + AT_TASK_TID));
    struct host *host = get_host();
    if (!told || !host || target == leader_of(sender) || !may_command(sender, host))
        return 0;
    u32 pid = told->pid;
    reloads.update(&pid, &now);
    return 0;
}
