/* The calls that the monitor hands over as they begin. ebph/kernel/loader/access_hooks.py lists
 * them. */

#include "common/arch.c"
#include "common/call_ids.h"
#include "common/compiler.c"
#include "common/kernel.c"
#include "footprints/files.c"
#include "footprints/footprints.h"
#include "footprints/lookup.c"
#include "footprints/maps.c"
#include "footprints/names.c"
#include "footprints/sockets.c"
#include "monitor/preemption.c"

#define O_NONBLOCK 04000
#define AF_PACKET 17
#define AF_XDP 44
#define SOCK_RAW 3
#define SOCK_PACKET 10
#define SET_ID_BITS 04000
#define CLONE_NEWUSER 0x10000000
#define PTRACE_ATTACH 16
#define PTRACE_SEIZE 0x4206

INLINE u64 socket_of(u32 descriptor)
{
    u64 file = open_file(descriptor);
    if ((read32(read64(file + AT_FILE_INODE) + AT_INODE_MODE) & FILE_TYPE) != SOCKET_FILE)
        return 0;
    return read64(read64(file + AT_FILE_PRIVATE) + AT_SOCKET_SOCK);
}

/* An accept is seen only as it begins. It finds a client if one is queued, and one that blocks had
 * found a client if the process is back for more. */
INLINE bool finds_client(struct member *member, u32 descriptor)
{
    u64 socket = socket_of(descriptor);
    bool has_waited = member->flags & HAS_WAITED;
    if (read32(socket + AT_SOCK_QUEUED) || read32(socket + AT_SOCK_RECEIVED))
        return true;
    if (read32(open_file(descriptor) + AT_FILE_FLAGS) & O_NONBLOCK)
        return false;
    member->flags |= HAS_WAITED;
    return has_waited;
}

INLINE void note_accepting(struct member *member, u64 call)
{
    u32 now = bpf_jiffies64() >> COUNT_SHIFT;
    member->flags |= IS_SERVING;
    if (member->accepted_at == now || !is_charged(member))
        return;
    u64 arguments[ARGUMENTS];
    read_arguments(arguments, call);
    struct service *service = service_of(member);
    if (service && (call >= CALLS_URING || finds_client(member, arguments[0]))) {
        member->accepted_at = now;
        __sync_fetch_and_add(&service->counts.accepts, 1);
    }
}

/* A server answers from the port that it chose. Only a socket with any port is calling out. */
INLINE bool calls_out(struct member *member, u64 socket)
{
    if (field_of(socket, AT_SOCK_FAMILY) == AF_UNIX)
        return true;
    if (!field_of(socket, AT_SOCK_LOCAL_PORT))
        member->unnumbered_socket = socket;
    return member->unnumbered_socket == socket;
}

INLINE void examine_call_address(struct member *member, struct work *work,
                                 struct call_meaning *meaning)
{
    /* A struct msghdr begins with these two. */
    u64 place[2] = {argument(work, meaning->path), argument(work, meaning->detail)};
    if (meaning->kind == DOES_SEND_MESSAGE &&
        (bpf_probe_read_user(place, sizeof place, (void *)place[0]) || !place[0]))
        return;
    u64 socket = socket_of(work->arguments[1]);
    if (meaning->kind < DOES_SEND || calls_out(member, socket))
        examine_address(meaning->kind == DOES_BIND ? ACTION_LISTEN : ACTION_CONNECT, socket,
                        place[0], (u32)place[1], true);
}

INLINE void examine_call_path(struct member *member, u32 action, u32 flags, u64 folder, u64 path)
{
    struct work *work = begin_access(member, action, flags);
    count_file(member, action);
    if (work && take_user_text(work, argument(work, path), folder_argument(work, folder)))
        run(FN_EXAMINE_NAME, 0);
}

INLINE bool is_raw_socket(u32 family, u32 type)
{
    return family == AF_PACKET || family == AF_XDP ||
           ((family == AF_INET || family == AF_INET6) && (type == SOCK_RAW || type == SOCK_PACKET));
}

INLINE bool becomes_root(struct work *work, u32 ids)
{
    u64 *given = work->arguments;
    bool asks = !(u32)given[1] || (ids > 1 && !(u32)given[2]) || (ids > 2 && !(u32)given[3]);
    return asks && read32(read64(current_task() + AT_TASK_CREDENTIALS) + AT_CREDENTIALS_UID);
}

/* Returns the privilege that the call asks for, or -1. */
INLINE int privilege_of(struct work *work, struct call_meaning *meaning)
{
    u64 first = work->arguments[1];
    switch (meaning->kind) {
    case DOES_SOCKET:
        return is_raw_socket(first, work->arguments[2] & 0xf) ? PRIVILEGE_RAW_SOCKET : -1;
    case DOES_CHMOD:
        return argument(work, meaning->detail) & SET_ID_BITS ? PRIVILEGE_SETUID_BIT : -1;
    case DOES_SETUID:
        return becomes_root(work, meaning->detail) ? PRIVILEGE_ROOT : -1;
    case DOES_UNSHARE:
        return first & CLONE_NEWUSER ? PRIVILEGE_USER_NAMESPACE : -1;
    case DOES_PTRACE:
        return !first || first == PTRACE_ATTACH || first == PTRACE_SEIZE ? PRIVILEGE_PTRACE : -1;
    case DOES_PRIVILEGE:
        return meaning->detail;
    }
    return -1;
}

INLINE void examine_call(struct member *member, struct footprint_settings *settings, u64 call)
{
    struct call_meaning *meaning = meaning_of(settings, call);
    u32 kind = meaning->kind, flags = 0;
    if (kind == DOES_ACCEPT) {
        note_accepting(member, call);
        return;
    }
    if (!kind || (kind == DOES_OPEN && settings->has_fentry))
        return;
    hold_work(MOMENT_BEFORE);
    struct work *work = get_work();
    if (!work)
        return;
    read_arguments(&work->arguments[1], call);
    work->is_at_entry = true;
    work->is_beyond_cgroup = kind == DOES_SOCKET && (u32)work->arguments[1] > AF_INET6;
    if (kind >= DOES_CONNECT && kind <= DOES_SEND_MESSAGE) {
        examine_call_address(member, work, meaning);
        return;
    }
    if (!is_charged(member))
        return;
    int privilege = privilege_of(work, meaning);
    if (privilege >= 0)
        examine_privilege(member, privilege);
    if (kind > DOES_SYMLINK)
        return;
    /* No tracepoint sees the file that a 32-bit call opens, so a new habit of that is suspect. */
    if (kind == DOES_OPEN && !examine_privilege(member, PRIVILEGE_32_BIT))
        flags = IS_UNRESOLVED;
    if (kind == DOES_DELETE || kind == DOES_RENAME)
        flags = IS_DELETION;
    if (kind == DOES_MAKE_FOLDER)
        flags = IS_FOLDER;
    if (kind == DOES_SYMLINK)
        flags = IS_LINK_TARGET;
    u32 action = kind == DOES_OPEN ? action_of_open(flags_of_open(work, meaning)) : ACTION_WRITE;
    examine_call_path(member, action, flags, meaning->folder, meaning->path);
    if (meaning->second_path)
        examine_call_path(member, ACTION_WRITE, 0, meaning->second_folder, meaning->second_path);
}

/* Reached by a tail call from the monitor, which then has the call back. */
int on_access_call(struct bpf_raw_tracepoint_args *ctx)
{
    struct footprint_settings *settings = get_footprint_settings();
    struct thread *thread = find_thread(current_tid());
    struct member *member = current_member();
    if (settings && thread && member)
        examine_call(member, settings, thread->call);
    access_stages.call(ctx, STAGE_RESUME);
    return PASS_ON;
}

/* The tracepoint io_uring_complete, which without fentry is where a ring's open can be seen. */
int on_uring_done(struct bpf_raw_tracepoint_args *ctx)
{
    u64 request = ctx->args[1], call = CALLS_URING + (u8)read32(request + AT_URING_OPCODE);
    if (!request || !IS_URING_OPEN(call))
        return 0;
    struct member *member = charged_member();
    u64 file = member ? open_file(read32(request + AT_URING_RESULT)) : 0;
    if (file)
        examine_open(member, file, read32(file + AT_FILE_FLAGS), false);
    return 0;
}
