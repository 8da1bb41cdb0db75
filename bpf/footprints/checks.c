/*
 * The accesses that are otherwise seen only once they are made. These programs see them before, and
 * send a record only of one that they refuse. They are attached only while there are enforcers.
 */

#include "common/compiler.c"
#include "common/kernel.c"
#include "footprints/files.c"
#include "footprints/footprints.h"
#include "footprints/maps.c"
#include "footprints/origins.c"
#include "footprints/programs.c"
#include "footprints/sockets.c"
#include "monitor/preemption.c"

INLINE struct member *member_to_check(void)
{
    struct member *member = is_on_duty() ? charged_member() : NULL;
    u64 service = member ? member->service : 0;
    return member && guards.lookup(&service) ? member : NULL;
}

/* The kernel also opens files by itself, as for fanotify, and no footprint learns those. */
INLINE bool is_opening_by_name(char *task)
{
    struct footprint_settings *settings = get_footprint_settings();
    struct thread *thread = find_thread(*(u32 *)(task + AT_TASK_TID));
    return settings && thread &&
           (meaning_of(settings, thread->call)->kind == DOES_OPEN || IS_URING_OPEN(thread->call) ||
            *(u32 *)(task + AT_TASK_FLAGS) & PF_IO_WORKER);
}

/* On security_file_open. */
int check_open(u64 *context)
{
    char *task = (char *)bpf_get_current_task_btf();
    struct member *member = member_to_check();
    if (!member || !is_opening_by_name(task))
        return 0;
    /* An overlay opens the file that is beneath with credentials of its own. */
    if (*(u64 *)(task + AT_TASK_CREDENTIALS) != *(u64 *)(task + AT_TASK_OWN_CREDENTIALS))
        return 0;
    u64 file = hook_argument(context, 0);
    examine_open(member, file, (u32)load64(file + AT_FILE_FLAGS), true);
    return 0;
}

/* On security_bprm_check. A script comes by twice, and the first time decides. */
int check_exec(u64 *context)
{
    u64 program = hook_argument(context, 0), task = current_task();
    struct member *member = member_to_check();
    if (!member || is_interpreted(program))
        return 0;
    hold_work(MOMENT_CHECK);
    struct work *work = get_work();
    if (!work)
        return 0;
    /* If the exec may bring it into another service, only on_member_exec can judge it. */
    work->task = task;
    run(FN_FIND_UNIT_OF_TASK, 0);
    u64 pid = read64(task + AT_TASK_THREAD_PID), level = read32(pid + AT_PID_LEVEL);
    if (work->unit != member->unit || read32(pid + AT_PID_NUMBERS + level * SIZE_UPID) == 1)
        return 0;
    examine_program(member, program, 0, task);
    if (!(work->record.flags & IS_STOPPED))
        member->flags |= HAS_PASSED_CHECK;
    return 0;
}

/* On security_socket_listen. */
int check_listen(u64 *context)
{
    struct member *member = member_to_check();
    u64 socket = read64(hook_argument(context, 0) + AT_SOCKET_SOCK);
    u16 family = field_of(socket, AT_SOCK_FAMILY);
    if (!member || (family != AF_INET && family != AF_INET6) ||
        (u8)read32(socket + AT_SOCK_STATE) == STATE_LISTENING)
        return 0;
    hold_work(MOMENT_CHECK);
    struct work *work = begin_access(member, ACTION_LISTEN, 0);
    if (work) {
        work->search.socket = socket;
        run(FN_EXAMINE_SOCKET_IN_USE, member->unnumbered_socket == socket ? 1 : 0);
    }
    return 0;
}
