/* Where the kernel will send a packet, and whether the packet belongs to a flow. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/memory.c"
#include "firewall/packet.c"
#include "firewall/replies.c"
#include "floods/handshakes.c"

enum { FAMILY_IPV4 = 2, FAMILY_IPV6 = 10 };

/* The route of each interface that a rule names, by its index. Made anew for each rule set. */
BPF_F_TABLE("hash", u32, u32, named_routes, 2 * MAX_OUT_INTERFACES, 0);

INLINE void write_ends(struct bpf_fib_lookup *query, struct packet *packet)
{
    if (!packet->is_ipv6) {
        query->ipv4_src = __builtin_bswap32(packet->source.low);
        query->ipv4_dst = __builtin_bswap32(packet->destination.low);
        return;
    }
    u64 *source = (u64 *)query->ipv6_src, *destination = (u64 *)query->ipv6_dst;
    source[0] = __builtin_bswap64(packet->source.high);
    source[1] = __builtin_bswap64(packet->source.low);
    destination[0] = __builtin_bswap64(packet->destination.high);
    destination[1] = __builtin_bswap64(packet->destination.low);
}

INLINE u64 route_of(struct xdp_md *frame, struct context *context, struct packet *packet)
{
    if (parameter(IS_REPLAY))
        return context->state->route;
    struct bpf_fib_lookup query __attribute__((aligned(8))) = {};
    query.family = packet->is_ipv6 ? FAMILY_IPV6 : FAMILY_IPV4;
    query.l4_protocol = packet->protocol;
    query.sport = __builtin_bswap16(packet->source_port);
    query.dport = __builtin_bswap16(packet->destination_port);
    query.ifindex = frame->ingress_ifindex;
    write_ends(&query, packet);
    long result = bpf_fib_lookup(frame, &query, sizeof query, 0);
    if (result < 0 || result == BPF_FIB_LKUP_RET_NOT_FWDED ||
        result == BPF_FIB_LKUP_RET_FWD_DISABLED)
        return ROUTE_LOCAL;
    if (result != BPF_FIB_LKUP_RET_SUCCESS && result != BPF_FIB_LKUP_RET_NO_NEIGH)
        return ROUTE_FORWARDED;
    u32 *named = named_routes.lookup(&query.ifindex);
    return named ? *named : ROUTE_FORWARDED;
}

INLINE u64 state_of(struct xdp_md *frame, struct context *context, struct packet *packet)
{
    if (is_neighbour_discovery(packet))
        return FLOW_UNTRACKED;
    return is_established(frame, context, packet, coarse_time(context)) ? FLOW_ESTABLISHED
                                                                        : FLOW_NEW;
}

/* Each half is worked out only if some rule names it. */
INLINE u64 path_of(struct xdp_md *frame, struct context *context, struct packet *packet)
{
    u64 path = 0;
    if (parameter(RULES_NAME_ROUTES))
        path = untracked(context, route_of(frame, context, packet)) * FLOW_STATES;
    if (parameter(RULES_NAME_STATES))
        path += untracked(context, state_of(frame, context, packet));
    return path;
}
