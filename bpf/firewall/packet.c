/* Reading a packet's headers. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"

enum { ETHER_IPV4 = 0x0800, ETHER_ARP = 0x0806, ETHER_IPV6 = 0x86dd, ETHER_UNREADABLE = 0x10000 };
enum { HOP_BY_HOP = 0, ROUTING = 43, FRAGMENT = 44, AUTHENTICATION = 51, DESTINATION_OPTIONS = 60 };
enum { ICMP = 1, TCP = 6, UDP = 17, ICMPV6 = 58, SCTP = 132 };
enum { SYN = 0x02, RST = 0x04, ACK = 0x10 };
enum { WHOLE, FIRST_FRAGMENT, LATER_FRAGMENT };

#define OFFSET_MASK 0x7fff
#define NO_ICMP 256
#define UNKNOWN_LENGTH 0xffff
#define TCP_HEADER 20
#define LONGER_IP_HEADER 40 /* IPv6's; with its TCP header, an IPv4 packet is as long */

/* In host order. An IPv4 address is in `low`. */
struct address {
    u64 high, low;
};

struct packet {
    struct address source, destination;
    u64 is_ipv6;
    u64 offset; /* of the next header to read */
    u64 limit;  /* where the IP header says that the packet ends; padding may follow */
    u64 protocol;
    u64 hop_limit;
    u64 part, fragment_id;
    u64 source_port, destination_port;
    u64 flags;
    u64 icmp_type, echo_id;
    u32 sequence, acknowledged;
    u64 network_offset;
    u64 syn_cookie; /* to answer with, and above it the segment size; 0 for a challenge */
};

#define be16(at) __builtin_bswap16(*(u16 *)(at))
#define be32(at) __builtin_bswap32(*(u32 *)(at))
#define be64(at) __builtin_bswap64(*(u64 *)(at))
#define is_past_end(context, at, size) unlikely((at) + (size) > (context)->end)

INLINE u8 *bytes_at(struct context *context, u64 offset)
{
    u8 *at = context->start + (untracked(context, offset) & OFFSET_MASK);
    opaque(at);
    return at;
}

INLINE bool is_vlan_tag(u64 type)
{
    return type == 0x8100 || type == 0x88a8 || type == 0x9100;
}

/* Returns the Ethernet type of what follows. */
INLINE u64 read_link_layer(struct context *context, struct packet *packet)
{
    u8 *at = context->start;
    if (is_past_end(context, at, 14))
        return ETHER_UNREADABLE;
    if (!parameter(HAS_ETHERNET))
        return *at >> 4 == 4 ? ETHER_IPV4 : *at >> 4 == 6 ? ETHER_IPV6 : ETHER_UNREADABLE;

    u64 type = be16(at + 12);
    packet->offset = 14;
#pragma nounroll
    for (int tags = 0; unlikely(type != ETHER_IPV4 && is_vlan_tag(type)); tags++) {
        at = bytes_at(context, packet->offset);
        if (tags == MAX_VLAN_TAGS || is_past_end(context, at, 4))
            return ETHER_UNREADABLE;
        type = be16(at + 2);
        packet->offset += 4;
    }
    packet->offset = untracked(context, packet->offset);
    return type;
}

INLINE bool read_ipv4(struct context *context, struct packet *packet)
{
    u8 *at = bytes_at(context, packet->offset);
    if (is_past_end(context, at, 20) || (u8)(*at - 0x45) > 10)
        return false;
    packet->source.low = be32(at + 12);
    packet->destination.low = be32(at + 16);
    packet->protocol = at[9];
    packet->fragment_id = be16(at + 4) | packet->protocol << 16;
    u64 fragment = be16(at + 6);
    packet->part = fragment & 0x1fff ? LATER_FRAGMENT : fragment >> 13 & FIRST_FRAGMENT;
    /* Segmentation offload leaves a length of 0. */
    packet->limit = packet->offset + (be16(at + 2) ?: UNKNOWN_LENGTH);
    packet->offset += (*at & 0xf) * 4;
    return true;
}

INLINE bool read_ipv6(struct context *context, struct packet *packet)
{
    u8 *at = bytes_at(context, packet->offset);
    if (is_past_end(context, at, 40) || *at >> 4 != 6)
        return false;
    packet->is_ipv6 = true;
    packet->source = (struct address){be64(at + 8), be64(at + 16)};
    packet->destination = (struct address){be64(at + 24), be64(at + 32)};
    packet->protocol = at[6];
    packet->hop_limit = at[7];
    packet->offset += 40;
    packet->limit = packet->offset + (be16(at + 4) ?: UNKNOWN_LENGTH);
    /* A server would take ::ffff:192.0.2.1 for 192.0.2.1, which may be blocked. */
    return packet->source.high || packet->source.low >> 32 != 0xffff;
}

INLINE bool read_addresses(struct context *context, struct packet *packet, bool is_ipv6)
{
    return is_ipv6 ? read_ipv6(context, packet) : read_ipv4(context, packet);
}

INLINE bool is_extension_header(u64 protocol)
{
    const u64 headers = 1ULL << HOP_BY_HOP | 1ULL << ROUTING | 1ULL << FRAGMENT |
                        1ULL << AUTHENTICATION | 1ULL << DESTINATION_OPTIONS;
    return protocol < 64 && headers >> protocol & 1;
}

INLINE bool skip_extension_headers(struct context *context, struct packet *packet)
{
#pragma nounroll
    for (int headers = 0; unlikely(is_extension_header(packet->protocol)); headers++) {
        u8 *at = bytes_at(context, packet->offset);
        if (headers == MAX_EXTENSION_HEADERS || is_past_end(context, at, 8))
            return false;
        u64 length = packet->protocol == AUTHENTICATION ? at[1] * 4 + 8 : at[1] * 8 + 8;
        if (packet->protocol == FRAGMENT) {
            if (packet->part != WHOLE)
                return false;
            u64 fragment = be16(at + 2);
            packet->part = fragment >> 3 ? LATER_FRAGMENT : fragment & FIRST_FRAGMENT;
            packet->fragment_id = be32(at + 4);
            length = 8;
        }
        packet->protocol = at[0];
        packet->offset = untracked(context, packet->offset + length);
        packet->part = untracked(context, packet->part);
        if (packet->part == LATER_FRAGMENT)
            break;
    }
    return true;
}

INLINE bool is_icmp(struct packet *packet)
{
    return packet->protocol == (packet->is_ipv6 ? ICMPV6 : ICMP);
}

/* An ICMP error `quoted` this packet, and need not hold more than 8 bytes of its transport header.
 */
INLINE bool read_transport(struct context *context, struct packet *packet, bool quoted)
{
    packet->source_port = packet->destination_port = NO_PORT;
    packet->flags = NO_FLAGS;
    packet->icmp_type = NO_ICMP;
    if (packet->is_ipv6 && !skip_extension_headers(context, packet))
        return false;
    u64 protocol = packet->protocol;
    bool has_ports = protocol == TCP || protocol == UDP || protocol == SCTP;
    if (packet->part == LATER_FRAGMENT || !(has_ports || is_icmp(packet)))
        return packet->offset <= packet->limit;

    u8 *at = bytes_at(context, packet->offset);
    if (is_past_end(context, at, 8) || packet->offset + 8 > packet->limit)
        return false;
    if (!has_ports) {
        packet->icmp_type = at[0];
        packet->flags = (packet->is_ipv6 ? ICMPV6_TYPES : ICMP_TYPES) + at[0];
        packet->echo_id = be16(at + 4);
        packet->offset += 8;
        return true;
    }
    packet->source_port = be16(at);
    packet->destination_port = be16(at + 2);
    if (protocol == TCP && !quoted) {
        if (is_past_end(context, at, 20) || packet->offset + 20 > packet->limit)
            return false;
        packet->flags = at[13];
        packet->sequence = be32(at + 4);
        packet->acknowledged = be32(at + 8);
    }
    return true;
}

INLINE void untrack_addresses(struct context *context, struct packet *packet)
{
    packet->is_ipv6 = untracked(context, packet->is_ipv6);
    packet->source.high = untracked(context, packet->source.high);
    packet->source.low = untracked(context, packet->source.low);
    packet->destination.high = untracked(context, packet->destination.high);
    packet->destination.low = untracked(context, packet->destination.low);
    packet->hop_limit = untracked(context, packet->hop_limit);
    packet->fragment_id = untracked(context, packet->fragment_id);
    packet->echo_id = untracked(context, packet->echo_id);
    packet->network_offset = untracked(context, packet->network_offset);
}

INLINE void untrack_transport(struct context *context, struct packet *packet)
{
    packet->protocol = untracked(context, packet->protocol);
    packet->part = untracked(context, packet->part);
    packet->source_port = untracked(context, packet->source_port);
    packet->destination_port = untracked(context, packet->destination_port);
    packet->flags = untracked(context, packet->flags);
    packet->icmp_type = untracked(context, packet->icmp_type);
    packet->offset = untracked(context, packet->offset);
}
