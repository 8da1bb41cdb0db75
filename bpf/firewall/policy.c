/* What still passes under policy drop. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/packet.c"
#include "firewall/replies.c"
#include "floods/handshakes.c"

INLINE enum outcome apply_policy(struct xdp_md *frame, struct context *context,
                                 struct packet *packet)
{
    if (!parameter(POLICY_DROPS))
        return PASS_POLICY;
    if (is_dhcp_answer(packet))
        return PASS_DHCP;
    if (is_neighbour_discovery(packet))
        return PASS_NEIGHBOUR_DISCOVERY;
    if (!is_established(frame, context, packet, coarse_time(context)))
        return DROP_POLICY;
    return is_icmp_error(packet) ? PASS_RELATED : PASS_REPLY;
}
