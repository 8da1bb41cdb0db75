/* Turning a SYN round, into the SYN-ACK that challenges its sender. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/memory.c"
#include "firewall/packet.c"
#include "floods/handshakes.c"

#define TCP_HEADER 20
#define HOPS 64

INLINE u64 sum_of_words(u64 words)
{
    return (words >> 32) + (u32)words;
}

INLINE u16 checksum_of(u64 sum)
{
    sum = sum_of_words(sum_of_words(sum));
    sum = (sum >> 16) + (u16)sum;
    return __builtin_bswap16(~((sum >> 16) + sum));
}

INLINE u64 sum_of_addresses(struct packet *packet)
{
    return sum_of_words(packet->source.high) + sum_of_words(packet->source.low) +
           sum_of_words(packet->destination.high) + sum_of_words(packet->destination.low);
}

#define put16(at, value) (*(u16 *)(at) = __builtin_bswap16(value))
#define put32(at, value) (*(u32 *)(at) = __builtin_bswap32(value))
#define put64(at, value) (*(u64 *)(at) = __builtin_bswap64(value))

INLINE void write_segment(u8 *at, struct packet *packet, u32 cookie)
{
    u64 ports = packet->destination_port << 16 | packet->source_port;
    u64 flags_and_window = (TCP_HEADER / 4 << 12 | SYN | ACK) << 16 | 1024;
    u64 sum =
        sum_of_addresses(packet) + TCP + TCP_HEADER + ports + flags_and_window + 2ULL * cookie;
    put32(at, ports);
    put32(at + 4, cookie);
    put32(at + 8, cookie);
    put32(at + 12, flags_and_window);
    *(u16 *)(at + 16) = checksum_of(sum);
    put16(at + 18, 0);
}

/* Returns the size of the frame, or 0. */
INLINE u64 write_challenge(struct context *context, struct packet *packet, u32 cookie)
{
    u8 *at = bytes_at(context, packet->network_offset);
    if (packet->is_ipv6) {
        if (is_past_end(context, at, 40 + TCP_HEADER))
            return 0;
        put64(at, 6ULL << 60 | TCP_HEADER << 16 | TCP << 8 | HOPS);
        put64(at + 8, packet->destination.high);
        put64(at + 16, packet->destination.low);
        put64(at + 24, packet->source.high);
        put64(at + 32, packet->source.low);
        write_segment(at + 40, packet, cookie);
        return packet->network_offset + 40 + TCP_HEADER;
    }
    if (is_past_end(context, at, 20 + TCP_HEADER))
        return 0;
    u64 start = (0x45000000ULL | (20 + TCP_HEADER)) << 32 | 0x4000; /* don't fragment */
    put64(at, start);
    put16(at + 8, HOPS << 8 | TCP);
    *(u16 *)(at + 10) =
        checksum_of(sum_of_words(start) + (HOPS << 8 | TCP) + sum_of_addresses(packet));
    put32(at + 12, packet->destination.low);
    put32(at + 16, packet->source.low);
    write_segment(at + 20, packet, cookie);
    return packet->network_offset + 20 + TCP_HEADER;
}

INLINE int send_challenge(struct xdp_md *frame, struct context *context, struct packet *packet)
{
    u8 *link = context->start;
    u32 cookie = cookie_for(flow_hash(packet, false), coarse_time(context));
    if (is_past_end(context, link, 12))
        return XDP_DROP;
    if (parameter(HAS_ETHERNET)) {
        if (link[0] & 1) /* sent to everyone */
            return XDP_DROP;
#pragma unroll
        for (int word = 0; word < 3; word++) {
            u16 ours = ((u16 *)link)[word];
            ((u16 *)link)[word] = ((u16 *)link)[word + 3];
            ((u16 *)link)[word + 3] = ours;
        }
    }
    u64 size = write_challenge(context, packet, cookie);
    if (!size)
        return XDP_DROP;
    bpf_xdp_adjust_tail(frame, size - (context->end - context->start));
    return XDP_TX;
}
