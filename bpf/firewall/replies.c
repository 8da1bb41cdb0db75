/* Telling replies, and what keeps the host on its network, from other packets. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/memory.c"
#include "firewall/packet.c"

enum { ECHO_REPLY = 0, UNREACHABLE = 3, ECHO = 8, TIME_EXCEEDED = 11, PARAMETER_PROBLEM = 12 };
enum { LAST_ERROR_6 = 4, ECHO_6 = 128, ECHO_REPLY_6, LISTENER_QUERY };
enum { ROUTER_SOLICITATION = 133, REDIRECT_6 = 137 };

INLINE bool is_from_link_local(struct packet *packet)
{
    return packet->source.high >> 54 == 0xfe80 >> 6;
}

INLINE bool is_dhcp_answer(struct packet *packet)
{
    if (packet->protocol != UDP)
        return false;
    if (!packet->is_ipv6)
        return packet->source_port == 67 && packet->destination_port == 68;
    /* Some servers answer from a port of their own choice. */
    return packet->destination_port == 546 &&
           (packet->source_port == 547 || is_from_link_local(packet));
}

/* A host that ignores listener queries is cut off from solicitations by snooping switches. */
INLINE bool is_neighbour_discovery(struct packet *packet)
{
    u64 type = packet->icmp_type;
    if (!packet->is_ipv6)
        return false;
    if (type == LISTENER_QUERY)
        return is_from_link_local(packet);
    return type >= ROUTER_SOLICITATION && type <= REDIRECT_6 && packet->hop_limit == 255;
}

INLINE bool is_icmp_error(struct packet *packet)
{
    u64 type = packet->icmp_type;
    if (packet->is_ipv6)
        return type && type <= LAST_ERROR_6;
    return type == UNREACHABLE || type == TIME_EXCEEDED || type == PARAMETER_PROBLEM;
}

/* Answers to strangers open nothing, so a flood of SYNs or pings cannot push flows out. */
INLINE bool expects_replies(struct packet *packet)
{
    if (packet->part == LATER_FRAGMENT)
        return false;
    if (packet->protocol == TCP)
        return !(packet->flags & RST) && (packet->flags & (SYN | ACK)) != (SYN | ACK);
    return !is_icmp(packet) || packet->icmp_type == (packet->is_ipv6 ? ECHO_6 : ECHO);
}

INLINE bool could_be_reply(struct packet *packet)
{
    if (packet->part == LATER_FRAGMENT)
        return false;
    if (packet->protocol == TCP)
        return packet->flags & (ACK | RST);
    return !is_icmp(packet) || packet->icmp_type == (packet->is_ipv6 ? ECHO_REPLY_6 : ECHO_REPLY);
}

/* Returns the connection or the listener that a segment is for. The caller must release it. */
INLINE struct bpf_sock *find_socket(struct xdp_md *frame, struct packet *packet)
{
    if (parameter(IS_REPLAY) || packet->protocol != TCP)
        return NULL;
    struct bpf_sock_tuple tuple __attribute__((aligned(8)));
    struct bpf_sock *socket;
    if (packet->is_ipv6) {
        u64 *addresses = (u64 *)&tuple;
        addresses[0] = __builtin_bswap64(packet->source.high);
        addresses[1] = __builtin_bswap64(packet->source.low);
        addresses[2] = __builtin_bswap64(packet->destination.high);
        addresses[3] = __builtin_bswap64(packet->destination.low);
        tuple.ipv6.sport = __builtin_bswap16(packet->source_port);
        tuple.ipv6.dport = __builtin_bswap16(packet->destination_port);
        socket = bpf_skc_lookup_tcp(frame, &tuple, sizeof tuple.ipv6, BPF_F_CURRENT_NETNS, 0);
    } else {
        tuple.ipv4.saddr = __builtin_bswap32(packet->source.low);
        tuple.ipv4.daddr = __builtin_bswap32(packet->destination.low);
        tuple.ipv4.sport = __builtin_bswap16(packet->source_port);
        tuple.ipv4.dport = __builtin_bswap16(packet->destination_port);
        socket = bpf_skc_lookup_tcp(frame, &tuple, sizeof tuple.ipv4, BPF_F_CURRENT_NETNS, 0);
    }
    return socket;
}

/* Returns 0 if the segment holds the listener's SYN cookie, and otherwise an error. */
INLINE long check_syn_cookie(struct context *context, struct packet *packet,
                             struct bpf_sock *listener)
{
    u8 *network = bytes_at(context, packet->network_offset);
    u8 *segment = bytes_at(context, packet->offset);
    if (is_past_end(context, network, LONGER_IP_HEADER) ||
        is_past_end(context, segment, TCP_HEADER))
        return -1;
    return bpf_tcp_check_syncookie(listener, network, LONGER_IP_HEADER, (void *)segment,
                                   TCP_HEADER);
}

enum connection { NO_CONNECTION, OPEN_CONNECTION, OPENED_BY_COOKIE };

/* Covers a connection that has been silent since before the policy, or for too long, and one whose
 * SYN the kernel has never seen. */
INLINE enum connection find_connection(struct xdp_md *frame, struct context *context,
                                       struct packet *packet)
{
    struct bpf_sock *socket = find_socket(frame, packet);
    if (!socket)
        return NO_CONNECTION;
    enum connection found = socket->state == BPF_TCP_LISTEN ? NO_CONNECTION : OPEN_CONNECTION;
    if (!found && parameter(ANSWERS_SYNS) && !check_syn_cookie(context, packet, socket))
        found = OPENED_BY_COOKIE;
    bpf_sk_release(socket);
    return found;
}

INLINE bool quotes_own_packet(struct context *context, struct packet *error)
{
    struct packet quoted = {.offset = error->offset};
    return read_addresses(context, &quoted, error->is_ipv6) &&
           quoted.source.high == error->destination.high &&
           quoted.source.low == error->destination.low && read_transport(context, &quoted, true) &&
           recall_flow(context, &quoted, true);
}
