/* Answering a SYN with the cookie that its listener would send, so that the kernel takes the ACK.
 */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/memory.c"
#include "firewall/packet.c"
#include "firewall/replies.c"
#include "floods/floods.h"
#include "floods/handshakes.c"
#include "floods/sources.c"

#define NO_COOKIE (-2)        /* ENOENT */
#define COOKIES_ARE_OFF (-22) /* EINVAL */
#define FILLING_SHARE 5       /* of the SYN limit */
#define FIRST_OPTION 4

enum { SERVED_PORT_SALT = 1ULL << 59 | 1ULL << 39 };

/* Made anew for each rule set. */
BPF_ARRAY(queue_fillers, struct budget, VICTIMS);

/* The kernel is shown only the first option, where every stack puts its segment size. */
INLINE s64 ask_for_cookie(struct context *context, struct packet *packet, struct bpf_sock *listener)
{
    u8 *network = bytes_at(context, packet->network_offset);
    u8 *segment = bytes_at(context, packet->offset);
    u32 header[(TCP_HEADER + FIRST_OPTION) / 4] = {};
    if (is_past_end(context, network, LONGER_IP_HEADER) ||
        is_past_end(context, segment, TCP_HEADER))
        return -1;
    __builtin_memcpy(header, (u32 *)segment, TCP_HEADER);
    if (segment[12] >> 4 > TCP_HEADER / 4 && !is_past_end(context, segment, sizeof header))
        header[TCP_HEADER / 4] = *(u32 *)(segment + TCP_HEADER);
    ((u8 *)header)[12] = sizeof header / 4 << 4;
    return bpf_tcp_gen_syncookie(listener, network, LONGER_IP_HEADER, (void *)header,
                                 sizeof header);
}

INLINE u64 served_port_hash(struct address *address, u64 port)
{
    return hash_of(address, address, SERVED_PORT_SALT | port);
}

/* On the way out. This finds the ports of containers and of inner hosts, which have no listener
 * here. */
INLINE void note_served_port(struct context *context, struct packet *packet)
{
    note_sighting(context, served_port_hash(&packet->source, packet->source_port));
}

INLINE bool is_served_port(struct packet *packet, u64 now)
{
    u64 hash = served_port_hash(&packet->destination, packet->destination_port);
    u32 index = hash % FLOW_BUCKETS;
    struct bucket *bucket = flows.lookup(&index);
    return bucket && was_seen(bucket, hash, now, TCP_FLOW_LIFE);
}

/* Returns what becomes of a SYN that would otherwise meet `refusal`, or 0 if it goes on.
 *
 * The kernel makes cookies only for a listener whose queue is full, so some SYNs must go on to fill
 * it. They are rationed, since NAT or a firewall may keep them from ever getting there. */
INLINE u64 choose_answer(struct xdp_md *frame, struct context *context, struct packet *packet,
                         u32 place, u64 refusal, u64 now)
{
    /* A forwarded victim's place is past the end. A listener on any address would be taken for its
     * own. */
    struct budget *fillers = queue_fillers.lookup(&place);
    struct bpf_sock *socket = fillers ? find_socket(frame, packet) : NULL;
    if (!socket)
        return is_served_port(packet, now) ? REPLY_CHALLENGE : refusal;
    s64 cookie = socket->state == BPF_TCP_LISTEN ? ask_for_cookie(context, packet, socket) : -1;
    /* Only the check tells a queue that has room from a host on which cookies are off. */
    bool has_room =
        cookie == NO_COOKIE && check_syn_cookie(context, packet, socket) != COOKIES_ARE_OFF;
    bpf_sk_release(socket);
    if (cookie > 0)
        packet->syn_cookie = cookie;
    u64 ration = flood_word(context, VECTOR_SYN) / FILLING_SHARE + 1;
    return has_room && draw_on(fillers, ration, now) ? 0 : REPLY_CHALLENGE;
}
