/* The filter in XDP, and in tc the observer of what this host sends and the marker of held packets.
 */

#include "common/compiler.c"
#include "firewall/bans.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/lists.c"
#include "firewall/memory.c"
#include "firewall/packet.c"
#include "firewall/paths.c"
#include "firewall/policy.c"
#include "firewall/replies.c"
#include "firewall/rules.c"
#include "firewall/verdicts.c"
#include "floods/challenge.c"
#include "floods/cookies.c"
#include "floods/floods.c"
#include "floods/handshakes.c"
#include "floods/sources.c"
#include "floods/spreading.c"
#include "signatures/flows.c"
#include "signatures/selector.c"
#include "signatures/stamps.c"

#define NEXT_TC_PROGRAM (-1)
#define UNREADABLE_PROTOCOL 255

/* A packet that hides what a block or a rule would look at is dropped, if there is any such. */
INLINE enum outcome malformed(bool might_be_blocked)
{
    bool might_be_dropped = might_be_blocked || parameter(RULES_DROP) || parameter(POLICY_DROPS) ||
                            parameter(SIGNATURES_DROP);
    return might_be_dropped ? DROP_MALFORMED : PASS_MALFORMED;
}

INLINE enum outcome apply_rules_and_policy(struct xdp_md *frame, struct context *context,
                                           struct packet *packet)
{
    u64 rule = match_on_path(frame, context, packet);
    enum outcome outcome =
        rule < NO_RULE ? apply_rule(context, rule) : apply_policy(frame, context, packet);
    /* Only the first fragment has ports, so the others follow it. */
    if (unlikely(packet->part != WHOLE) && (parameter(RULES_DROP) || parameter(POLICY_DROPS))) {
        if (packet->part == FIRST_FRAGMENT && !is_drop(outcome))
            note_first_fragment(context, packet, 0);
        else if (packet->part == LATER_FRAGMENT &&
                 (outcome == DROP_POLICY || outcome == DROP_RULE) &&
                 recall_first_fragment(context, packet, 0))
            return PASS_FRAGMENT;
    }
    if (rule < NO_RULE)
        count_match(context, rule, is_drop(outcome));
    return outcome;
}

INLINE enum outcome judge(struct xdp_md *frame, struct context *context, struct packet *packet,
                          bool is_ipv6)
{
    if (!read_addresses(context, packet, is_ipv6))
        return malformed(anything_is_blocked(context));
    if (is_allowed(context, packet)) {
        if (parameter(SPREAD_COUNT)) /* which needs the ports */
            read_transport(context, packet, false);
        return PASS_ALLOW_LIST;
    }
    if (set_holds_source(context, BLOCK_ROOT, packet))
        return DROP_BLOCK_LIST;
    u64 blocked = find_block(context, packet);
    if (blocked)
        return blocked == DROP_BAN ? DROP_BAN : DROP_BLOCK_LIST;

    u64 is_in_file = untracked(context, set_holds_source(context, FILES_ROOT, packet));
    u64 has_bans = parameter(JAIL_COUNT) | parameter(HAS_FLEET);
    if (!read_transport(context, packet, false)) {
        packet->protocol = UNREADABLE_PROTOCOL;
        return is_in_file ? DROP_BLOCK_LIST : malformed(has_bans);
    }
    /* Published lists hold the private networks, and until DHCP answers, ours is not known. */
    if (is_in_file && !is_dhcp_answer(packet))
        return DROP_BLOCK_LIST;
    if (!parameter(RULE_WORDS) && !parameter(POLICY_DROPS) && !has_bans)
        return PASS_POLICY;
    untrack_transport(context, packet);
    if (has_bans && is_banned(context, packet))
        return DROP_BAN;
    return apply_rules_and_policy(frame, context, packet);
}

INLINE enum outcome judge_frame(struct xdp_md *frame, struct context *context,
                                struct packet *packet)
{
    u64 type = read_link_layer(context, packet);
    packet->network_offset = packet->offset;
    /* A copy for each family, which keeps the common one short. */
    if (type == ETHER_IPV4)
        return judge(frame, context, packet, false);
    if (type == ETHER_IPV6)
        return judge(frame, context, packet, true);
    if (type == ETHER_UNREADABLE)
        return malformed(anything_is_blocked(context));
    return type == ETHER_ARP ? PASS_ARP : PASS_NOT_IP;
}

INLINE bool is_ip(u64 outcome)
{
    return outcome != PASS_ARP && outcome != PASS_NOT_IP;
}

INLINE bool may_be_inspected(u64 outcome)
{
    return outcome != PASS_ALLOW_LIST && outcome != PASS_MALFORMED;
}

int ebph_filter(struct xdp_md *frame)
{
    struct context context;
    struct packet packet = {};
    if (!open_context(&context, frame->data, frame->data_end))
        return XDP_PASS;
    u64 outcome = judge_frame(frame, &context, &packet);
    /* Asked before the fields are untracked, which would cost an unselected packet more than the
     * selector. */
    u64 has_chain =
        parameter(HAS_SIGNATURES) && !is_drop(outcome) && is_selected(&context, &packet);
    bool has_later_stages = parameter(FLOOD_TABLE) || has_chain || parameter(SPREAD_COUNT);
    if (!has_later_stages || is_drop(outcome) || !is_ip(outcome))
        return conclude(frame, &context, untracked(&context, outcome));

    has_chain = untracked(&context, has_chain);
    outcome = untracked(&context, outcome);
    untrack_addresses(&context, &packet);
    untrack_transport(&context, &packet);
    if (parameter(FLOOD_TABLE) && outcome != PASS_ALLOW_LIST)
        outcome = untracked(&context, apply_flood_limits(frame, &context, &packet, outcome));
    if (parameter(FLOOD_TABLE) && is_drop(outcome)) {
        /* A cookie would open the connection with no SYN for the chain to see. */
        if (parameter(SIGNATURES_DROP_SYNS) && has_chain)
            packet.syn_cookie = context.zero;
        context.detail = context.zero;
        int action = conclude(frame, &context, outcome);
        return outcome == REPLY_CHALLENGE ? send_answer(frame, &context, &packet) : action;
    }
    int passing = parameter(SPREAD_COUNT) ? spread(&context, &packet) : XDP_PASS;
    /* Some verifiers let nothing read the packet after a tail call. */
    if (parameter(HAS_SIGNATURES) && has_chain && may_be_inspected(outcome))
        hand_to_chain(frame, &context, &packet, outcome, passing);
    conclude(frame, &context, outcome);
    return passing;
}

int ebph_egress(struct __sk_buff *buffer)
{
    struct context context;
    struct packet packet = {};
    if (!open_context(&context, buffer->data, buffer->data_end))
        return NEXT_TC_PROGRAM;
    u64 type = read_link_layer(&context, &packet);
    if ((type != ETHER_IPV4 && type != ETHER_IPV6) ||
        !read_addresses(&context, &packet, type == ETHER_IPV6) ||
        !read_transport(&context, &packet, false))
        return NEXT_TC_PROGRAM;
    if (parameter(FLOOD_TABLE) && packet.protocol == UDP)
        note_udp_peer(&context, &packet);
    if (parameter(SIGNATURES_NAME_FLOWS))
        note_outgoing_opener(&context, &packet);
    if (expects_replies(&packet)) {
        note_flow(&context, &packet, true);
    } else if (packet.protocol == TCP && packet.flags & SYN) {
        note_syn_ack(&context, &packet);
        if (parameter(ANSWERS_SYNS))
            note_served_port(&context, &packet);
    }
    return NEXT_TC_PROGRAM;
}

int ebph_mark(struct __sk_buff *buffer)
{
    mark_by_stamp(buffer, parameter(HAS_ETHERNET));
    return NEXT_TC_PROGRAM;
}
