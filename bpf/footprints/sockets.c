/* Connecting and listening. A process that listens outside any service begins one. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "common/parameters.c"
#include "footprints/files.c"
#include "footprints/footprints.h"
#include "footprints/lookup.c"
#include "footprints/maps.c"
#include "footprints/names.c"
#include "footprints/origins.c"
#include "monitor/preemption.c"

#define STATE_CONNECTING 2
#define SOCK_DGRAM 2
#define LONGEST_SOCKET_ADDRESS 110
#define RESERVED_PORTS 1024
#define AT_TRACED_SOCKET 8 /* in the perf event, where the old and the new state follow it */

INLINE u64 mapped(u32 address)
{
    return (u64)address << 32 | 0xffff0000;
}

INLINE u16 field_of(u64 socket, u64 offset)
{
    return read32(socket + offset);
}

/* For the socket in work->search, which is connected or listens as the record's action says. */
int examine_socket_in_use(void *has_any_port)
{
    struct work *work = get_work();
    if (!work)
        return 0;
    struct access *record = &work->record;
    u64 socket = work->search.socket;
    bool listens = record->action == ACTION_LISTEN;
    record->protocol =
        field_of(socket, AT_SOCK_PROTOCOL) == PROTOCOL_UDP ? PROTOCOL_UDP : PROTOCOL_TCP;
    if (!listens)
        record->port = __builtin_bswap16(field_of(socket, AT_SOCK_PEER_PORT));
    else if (!has_any_port)
        record->port = field_of(socket, AT_SOCK_LOCAL_PORT);
    if (field_of(socket, AT_SOCK_FAMILY) == AF_INET6)
        copy(&record->address,
             (void *)(socket + (listens ? AT_SOCK_LOCAL_ADDRESS6 : AT_SOCK_PEER_ADDRESS6)));
    else
        record->address[1] =
            mapped(read32(socket + (listens ? AT_SOCK_LOCAL_ADDRESS : AT_SOCK_PEER_ADDRESS)));
    return run(FN_EXAMINE_TARGET, 0);
}

/* The tracepoint inet_sock_set_state, which sees TCP however the call was made. */
int on_tcp_state(struct bpf_raw_tracepoint_args *ctx)
{
    u64 socket = read64((u64)ctx + (parameter(IS_BACKUP) ? AT_TRACED_SOCKET : 0));
    u32 state = ctx->args[2] >> (parameter(IS_BACKUP) ? 32 : 0);
    if (!is_on_duty() || (state != STATE_CONNECTING && state != STATE_LISTENING) ||
        !watched_member())
        return PASS_ON;
    bool listens = state == STATE_LISTENING;
    hold_work(MOMENT_AFTER);
    if (listens)
        run(FN_FOUND_LISTENER, 0);
    struct member *member = charged_member();
    struct work *work =
        member ? begin_access(member, listens ? ACTION_LISTEN : ACTION_CONNECT, 0) : NULL;
    if (work) {
        work->search.socket = socket;
        run(FN_EXAMINE_SOCKET_IN_USE, member->unnumbered_socket == socket ? 1 : 0);
    }
    return PASS_ON;
}

/* An abstract name is taken as a file in /, with an @ in place of its first byte. */
INLINE void examine_unix_address(struct work *work)
{
    u8 *path = (u8 *)work->text + GIVEN_BYTES / 2 + 2;
    if (!path[0]) {
        path[0] = '@';
        *--path = '/';
    }
    if (take_kernel_text(work, (u64)path, AT_FDCWD))
        run(FN_EXAMINE_NAME, 0);
}

/*
 * Whether to check a TCP address here, since on_tcp_state sees it too late to refuse. Only a cgroup
 * refuses a listener as it binds, and there a reserved port may be a client's.
 */
INLINE bool checks_tcp(u64 socket, u16 port, bool listens)
{
    struct footprint_settings *settings = get_footprint_settings();
    u16 protocol = field_of(socket, AT_SOCK_PROTOCOL);
    if (!settings || (protocol != PROTOCOL_TCP && protocol != PROTOCOL_MPTCP))
        return false;
    return listens ? settings->enforcers & ENFORCES_INET && port >= RESERVED_PORTS
                   : settings->enforcers != 0;
}

/* For the struct sockaddr in the second half of work->text, and the socket in work->search. */
int examine_socket_address(void *action)
{
    struct work *work = get_work();
    if (!work)
        return 0;
    u8 *address = work->text + GIVEN_BYTES / 2;
    u64 socket = work->search.socket;
    u16 family = *(u16 *)address, port = __builtin_bswap16(*(u16 *)(address + 2));
    bool listens = (u64)action == ACTION_LISTEN, is_unix = family == AF_UNIX;
    if (!is_unix && family != AF_INET && family != AF_INET6)
        return 0;
    struct member *member = watched_member();
    if (member && listens)
        member->unnumbered_socket = port ? 0 : socket;
    bool is_tcp = !is_unix && field_of(socket, AT_SOCK_PROTOCOL) != PROTOCOL_UDP;
    if ((!is_unix && !port) || (is_tcp && !checks_tcp(socket, port, listens)))
        return 0;
    work->moment = is_tcp ? MOMENT_CHECK : MOMENT_BEFORE;
    /* A client binds a UNIX datagram socket, only to be answered. */
    if (listens && is_unix && field_of(socket, AT_SOCK_TYPE) == SOCK_DGRAM)
        return 0;
    if (listens && !is_tcp)
        run(FN_FOUND_LISTENER, 0);
    if (!member || !is_charged(member) || !begin_access(member, (u64)action, 0))
        return 0;
    if (is_unix) {
        examine_unix_address(work);
        return 0;
    }
    work->record.protocol = is_tcp ? PROTOCOL_TCP : PROTOCOL_UDP;
    work->record.port = port;
    if (family == AF_INET6)
        copy(&work->record.address, address + 8);
    else
        work->record.address[1] = mapped(*(u32 *)(address + 4));
    run(FN_EXAMINE_TARGET, 0);
    return 0;
}

/* Puts it in the second half of work->text. */
INLINE bool read_socket_address(struct work *work, u64 address, u64 length, bool is_users)
{
    u8 *place = work->text + GIVEN_BYTES / 2;
    bpf_probe_read_kernel(place, LONGEST_SOCKET_ADDRESS + 2, get_zeroes());
    opaque(length);
    if (length > LONGEST_SOCKET_ADDRESS)
        length = LONGEST_SOCKET_ADDRESS;
    return !(is_users ? bpf_probe_read_user(place, length, (void *)address)
                      : bpf_probe_read_kernel(place, length, (void *)address));
}

INLINE void examine_address(u32 action, u64 socket, u64 address, u64 length, bool is_users)
{
    struct work *work = get_work();
    if (!work || !socket)
        return;
    work->search.socket = socket;
    if (read_socket_address(work, address, length, is_users))
        run(FN_EXAMINE_SOCKET_ADDRESS, action);
    else
        count_loss(COUNT_LOST_ACCESSES);
}

INLINE void examine_hook_address(u32 action, u64 *context)
{
    if (!is_on_duty() || !watched_member())
        return;
    hold_work(MOMENT_BEFORE);
    examine_address(action, read64(hook_argument(context, 0) + AT_SOCKET_SOCK),
                    hook_argument(context, 1), (u32)hook_argument(context, 2), false);
}

/* These two are on the security_socket_ functions. */
int on_connect(u64 *context)
{
    examine_hook_address(ACTION_CONNECT, context);
    return 0;
}

int on_bind(u64 *context)
{
    examine_hook_address(ACTION_LISTEN, context);
    return 0;
}
