/* Whom response leaves alone, whatever they access. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "footprints/footprints.h"
#include "footprints/maps.c"
#include "monitor/policy.c"

/* A client's request does not join the login path by running su. */
INLINE bool is_on_login_path(struct thread *thread)
{
    if (thread->role == ROLE_SHELL || thread->role == ROLE_SWITCH_USER)
        return thread->request % 4 != FOR_CLIENT;
    return thread->role != ROLE_NONE || thread->request % 4 >= FOR_LOGIN || thread->pid == 1;
}

INLINE struct thread *parent_thread(u64 task)
{
    return find_thread(read32(read64(task + AT_TASK_PARENT) + AT_TASK_TID));
}

/* A rule for a server holds for what it starts for a client. */
INLINE bool server_is_spared(u64 task)
{
#pragma nounroll
    for (int generation = 0; generation < PEER_GENERATIONS; generation++) {
        task = read64(task + AT_TASK_PARENT);
        struct thread *server = find_thread(read32(task + AT_TASK_TID));
        if (!server || !is_for_client(server))
            return false;
        if (server->has_accepted || server->tid != server->pid)
            return server->mode != MODE_RESPOND;
    }
    return false;
}

int is_spared(void *unused)
{
    struct work *work = get_work();
    struct settings *settings = get_settings();
    struct thread *thread = find_thread(current_tid());
    u64 now = bpf_ktime_get_ns(), task = current_task();
    struct footprint_settings *own_settings = get_footprint_settings();
    if (!work || !settings || !own_settings || !thread || !settings->monitoring)
        return true;
    if (now >= settings->lease_until && now >= own_settings->lease_until)
        return true;
    if (thread->mode != MODE_RESPOND || now < thread->grace_until ||
        work->record.member.flags & (IS_LOGIN | IS_SESSION))
        return true;
    /* After an exec the thread has the new program's role, which anyone can come by. */
    struct thread *caller = work->moment == MOMENT_EXEC ? parent_thread(task) : thread;
    if (caller && (caller->mode != MODE_RESPOND || is_on_login_path(caller)))
        return true;
    if (thread->role >= ROLE_LOGIN || thread->request % 4 >= FOR_LOGIN || thread->pid == 1)
        return true;
    return server_is_spared(task) || left_scope(task, settings);
}
