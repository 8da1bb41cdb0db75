/* Where the kernel will send a packet, and whether the packet belongs to a flow. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/memory.c"
#include "firewall/packet.c"
#include "firewall/replies.c"
#include "firewall/rules.c"
#include "floods/handshakes.c"

enum { FAMILY_IPV4 = 2, FAMILY_IPV6 = 10 };
enum { LOOPBACK = 1 };

/* The route of each interface that a rule names, by its index. Made anew for each rule set. */
BPF_F_TABLE("hash", u32, u32, named_routes, 2 * MAX_OUT_INTERFACES, 0);
BPF_PERCPU_ARRAY(route_queries, struct bpf_fib_lookup, 1); /* The stack has no room for one. */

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
    u32 first = 0;
    struct bpf_fib_lookup *query = route_queries.lookup(&first);
    if (!query)
        return ROUTE_LOCAL;
    __builtin_memset(__builtin_assume_aligned(query, 8), 0, sizeof *query);
    query->family = packet->is_ipv6 ? FAMILY_IPV6 : FAMILY_IPV4;
    query->l4_protocol = packet->protocol;
    query->sport = __builtin_bswap16(packet->source_port);
    query->dport = __builtin_bswap16(packet->destination_port);
    query->ifindex = frame->ingress_ifindex;
    write_ends(query, packet);
    long result = bpf_fib_lookup(frame, query, sizeof *query, 0);
    /* IPv6 is forwarded even from an interface whose own switch is off. Loopback's follows the
     * host's. */
    if (result == BPF_FIB_LKUP_RET_FWD_DISABLED && packet->is_ipv6) {
        query->ifindex = LOOPBACK;
        result = bpf_fib_lookup(frame, query, sizeof *query, 0);
    }
    if (result < 0 || result == BPF_FIB_LKUP_RET_NOT_FWDED ||
        result == BPF_FIB_LKUP_RET_FWD_DISABLED)
        return ROUTE_LOCAL;
    if (result != BPF_FIB_LKUP_RET_SUCCESS && result != BPF_FIB_LKUP_RET_NO_NEIGH)
        return ROUTE_FORWARDED;
    u32 *named = named_routes.lookup(&query->ifindex);
    return named ? *named : ROUTE_FORWARDED;
}

INLINE u64 state_of(struct xdp_md *frame, struct context *context, struct packet *packet)
{
    if (is_neighbour_discovery(packet))
        return FLOW_UNTRACKED;
    return is_established(frame, context, packet, coarse_time(context)) ? FLOW_ESTABLISHED
                                                                        : FLOW_NEW;
}

INLINE u64 parts_named_by(struct context *context, u64 rule)
{
    u64 words = parameter(RULE_ACTIONS) + rule * RULE_SIZE;
    return rule < NO_RULE ? word_at(context, words + RULE_PATH_PARTS) : 0;
}

/* A rule that was the first while less of the path was known stays so, if it accepts the rest. */
INLINE u64 match_again(struct context *context, u64 *vectors, u64 path, u64 rule)
{
    u64 bits = value_vector(context, FIELD_PATH, path) + (parameter(RULE_WORDS) + 63) / 64;
    return word_at(context, bits + rule / 64) >> rule % 64 & 1
               ? rule
               : first_match(context, vectors, path);
}

/* Returns the first rule that matches. The path costs more than all the other fields, so it is
 * worked out only when a rule that names it would otherwise match. The state comes first, as it is
 * cheaper. */
INLINE u64 match_on_path(struct xdp_md *frame, struct context *context, struct packet *packet)
{
    if (!parameter(RULE_WORDS))
        return NO_RULE;
    u64 vectors[FIELDS], path = context->zero;
    find_vectors(context, packet, vectors);
    u64 rule = first_match(context, vectors, path);
    if (parameter(RULES_NAME_STATES) && parts_named_by(context, rule)) {
        path = untracked(context, state_of(frame, context, packet));
        rule = match_again(context, vectors, path, rule);
    }
    if (parameter(RULES_NAME_ROUTES) && parts_named_by(context, rule) & NAMES_ROUTE) {
        path += untracked(context, route_of(frame, context, packet)) * FLOW_STATES;
        rule = match_again(context, vectors, path, rule);
    }
    return rule;
}
