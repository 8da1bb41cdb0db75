/* Taking on a process that was already running, with what it has open. The daemon runs these. */

#include "monitor/adoption.c"
#include "common/compiler.c"
#include "common/kernel.c"
#include "footprints/files.c"
#include "footprints/footprints.h"
#include "footprints/maps.c"
#include "footprints/origins.c"
#include "footprints/processes.c"
#include "footprints/sockets.c"
#include "monitor/requests.c"

INLINE bool is_in_session_of(u64 task, u64 parent)
{
    return AT_TASK_SESSION <= 0 ||
           read32(task + AT_TASK_SESSION) == read32(parent + AT_TASK_SESSION);
}

/* Returns the kind of origin that a running process begins, or 0. Its parent has been placed. */
INLINE u32 place_running(struct member *member, struct work *work, struct thread *thread,
                         struct host *host)
{
    u64 task = work->task, parent = read64(task + AT_TASK_PARENT);
    struct member *elder = member_of(parent);
    u32 kind = 0;
    if (elder && elder->unit == work->unit) {
        member->origin = elder->origin;
        member->flags = elder->flags & (IS_SERVING | IS_LOGIN | IS_CONTAINER);
        member->session = elder->session;
        if (member->flags & IS_LOGIN &&
            (thread->role != ROLE_LOGIN || !is_in_session_of(task, parent))) {
            leave_service(member);
            member->flags = thread->role == ROLE_LOGIN ? IS_SESSION : 0;
        }
    } else if (work->unit && is_in_session_of(task, parent)) {
        member->origin = work->unit;
        kind = FOUND_UNIT;
    }
    member->flags |= IS_FORKED;
    if (!kind && begins_container(member, task, thread, host)) {
        member->origin = ~member->command;
        member->flags = IS_CONTAINER;
        kind = FOUND_CONTAINER;
    }
    if (!is_charged(member) && work->search.listens && thread->watched &&
        !(member->flags & IS_SESSION)) {
        member->origin = member->command;
        member->flags = 0;
        kind = FOUND_LISTENER;
    }
    member->service = 0;
    member->flags &= ~IS_FORKED;
    return kind;
}

/* Arguments: the process's directory in /proc, or 0 for the daemon to learn its own unit; and
 * whether to place it even if it has been. Returns an enum placement. */
int adopt_member(struct bpf_raw_tracepoint_args *ctx)
{
    struct footprint_settings *settings = get_footprint_settings();
    struct host *host = get_host();
    hold_work(MOMENT_AFTER);
    struct work *work = get_work();
    if (!settings || !host || !work)
        return 0;
    u64 task = ctx->args[0] ? task_of_directory(ctx->args[0]) : current_task();
    work->task = task;
    if (!ctx->args[0])
        settings->own_unit = 0;
    run(FN_FIND_UNIT_OF_TASK, 0);
    if (!ctx->args[0])
        settings->own_unit = work->unit;
    u32 tgid = read32(task + AT_TASK_TGID);
    struct thread *thread = find_thread(tgid);
    struct member *member = find_member(tgid);
    if (!thread || thread->role == ROLE_DAEMON ||
        (member && member->unit == work->unit && !ctx->args[1]))
        return 0;
    if (!(member = add_member(tgid, get_zeroes())))
        return 0;
    member->unit = work->unit;
    member->command = stir(stir(settings->seed, tgid), read64(task + AT_TASK_STARTED));
    member->session = AT_TASK_SESSION > 0 ? read32(task + AT_TASK_SESSION) : 0;
    work->record.flags = IS_ADOPTED;
    search_files(work);
    u32 kind = place_running(member, work, thread, host);
    if (kind && thread->role == ROLE_LOGIN)
        member->flags |= IS_LOGIN;
    if (is_for_client(thread) ? thread->has_accepted : work->search.kind && work->search.listens)
        member->flags |= IS_SERVING;
    if (kind)
        announce(member, kind, task, IS_ADOPTED);
    /* An exit in the meantime found nothing to clean up. */
    if (read32(task + AT_TASK_FLAGS) & PF_EXITING)
        remove_member(tgid);
    return is_charged(member) ? PLACED_IN_SERVICE : PLACED_OUTSIDE;
}

/* A connection that the process made. One that it accepted is its client's doing. */
INLINE void adopt_socket(struct work *work, u64 socket)
{
    u16 family = field_of(socket, AT_SOCK_FAMILY), protocol = field_of(socket, AT_SOCK_PROTOCOL);
    bool listens = (u8)field_of(socket, AT_SOCK_STATE) == STATE_LISTENING;
    work->record.action = listens ? ACTION_LISTEN : ACTION_CONNECT;
    work->search.socket = socket;
    if (family == AF_UNIX) {
        u64 own = read64(socket + AT_UNIX_NAME);
        u64 name = listens ? own : read64(read64(socket + AT_UNIX_PEER) + AT_UNIX_NAME);
        if (name && (listens || !own) &&
            read_socket_address(work, name + AT_UNIX_NAME_BYTES, read32(name + AT_UNIX_NAME_LENGTH),
                                false))
            examine_unix_address(work);
        return;
    }
    if ((family != AF_INET && family != AF_INET6) ||
        (protocol != PROTOCOL_TCP && protocol != PROTOCOL_UDP))
        return;
    if (listens || (field_of(socket, AT_SOCK_PEER_PORT) && !read32(socket + AT_SOCK_BACKLOG)))
        run(FN_EXAMINE_SOCKET_IN_USE, 0);
}

/* Arguments: the process's directory in /proc, and one of its descriptors. */
int adopt_file(struct bpf_raw_tracepoint_args *ctx)
{
    u64 task = task_of_directory(ctx->args[0]);
    u64 table = read64(read64(task + AT_TASK_FILES) + AT_FILES_TABLE), descriptor = ctx->args[1];
    struct member *member = member_of(task);
    if (!member || !is_charged(member) || descriptor >= read32(table + AT_FDTABLE_SIZE))
        return 0;
    u64 file = read64(read64(table + AT_FDTABLE_FILES) + 8 * descriptor);
    u32 type = read32(read64(file + AT_FILE_INODE) + AT_INODE_MODE) & FILE_TYPE;
    hold_work(MOMENT_AFTER);
    struct work *work =
        begin_access(member, action_of_open(read32(file + AT_FILE_FLAGS)), IS_ADOPTED);
    if (!work)
        return 0;
    work->task = task;
    if (type == SOCKET_FILE) {
        adopt_socket(work, read64(read64(file + AT_FILE_PRIVATE) + AT_SOCKET_SOCK));
    } else if (type == REGULAR_FILE) {
        start_at(work, file + AT_FILE_PATH);
        run(FN_EXAMINE_FILE, 0);
    }
    return 0;
}
