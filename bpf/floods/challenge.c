/* Turning a SYN round, into a SYN-ACK: a true one with the kernel's cookie, or a challenge. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/memory.c"
#include "firewall/packet.c"
#include "floods/handshakes.c"

#define HOPS 64
#define FIRST_WINDOW 64240
#define SIZE_OPTION 0x02040000
#define SEGMENT (TCP_HEADER + 4)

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

/* A segment size that the client has offered, and that fits this interface. */
INLINE u64 segment_size(struct xdp_md *frame, struct packet *packet)
{
    u32 mtu = 0;
    bpf_check_mtu(frame, 0, &mtu, 0, 0);
    u64 offered = packet->syn_cookie >> 32, room = mtu - TCP_HEADER - (packet->is_ipv6 ? 40 : 20);
    return offered && offered < room ? offered : (u16)room;
}

INLINE void write_segment(u8 *at, struct packet *packet, u64 numbers, u32 option)
{
    u64 ports = packet->destination_port << 16 | packet->source_port;
    u64 flags_and_window = (SEGMENT / 4 << 12 | SYN | ACK) << 16 | FIRST_WINDOW;
    u64 sum = sum_of_addresses(packet) + TCP + SEGMENT + ports + flags_and_window +
              sum_of_words(numbers) + option;
    put32(at, ports);
    put64(at + 4, numbers);
    put32(at + 12, flags_and_window);
    *(u16 *)(at + 16) = checksum_of(sum);
    put16(at + 18, 0);
    put32(at + TCP_HEADER, option);
}

INLINE bool write_answer(struct context *context, struct packet *packet, u64 numbers, u32 option)
{
    u8 *at = bytes_at(context, packet->network_offset);
    if (packet->is_ipv6) {
        if (is_past_end(context, at, 40 + SEGMENT))
            return false;
        put64(at, 6ULL << 60 | SEGMENT << 16 | TCP << 8 | HOPS);
        put64(at + 8, packet->destination.high);
        put64(at + 16, packet->destination.low);
        put64(at + 24, packet->source.high);
        put64(at + 32, packet->source.low);
        write_segment(at + 40, packet, numbers, option);
        return true;
    }
    if (is_past_end(context, at, 20 + SEGMENT))
        return false;
    u64 start = (0x45000000ULL | (20 + SEGMENT)) << 32 | 0x4000; /* don't fragment */
    put64(at, start);
    put16(at + 8, HOPS << 8 | TCP);
    *(u16 *)(at + 10) =
        checksum_of(sum_of_words(start) + (HOPS << 8 | TCP) + sum_of_addresses(packet));
    put32(at + 12, packet->destination.low);
    put32(at + 16, packet->source.low);
    write_segment(at + 20, packet, numbers, option);
    return true;
}

/* The sequence number, and below it the one that is acknowledged. */
INLINE u64 numbers_of_answer(struct context *context, struct packet *packet)
{
    if (packet->syn_cookie)
        return packet->syn_cookie << 32 | (u32)(packet->sequence + 1);
    return cookie_for(flow_hash(packet, false), coarse_time(context)) * 0x100000001ULL;
}

INLINE int send_answer(struct xdp_md *frame, struct context *context, struct packet *packet)
{
    u64 size = packet->network_offset + (packet->is_ipv6 ? 40 : 20) + SEGMENT;
    if (bpf_xdp_adjust_tail(frame, size - bpf_xdp_get_buff_len(frame)))
        return XDP_DROP;
    u64 numbers = untracked(context, numbers_of_answer(context, packet));
    u32 option = untracked(context, SIZE_OPTION | segment_size(frame, packet));
    u8 *link = context->start = (u8 *)(u64)frame->data;
    context->end = (u8 *)(u64)frame->data_end;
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
    return write_answer(context, packet, numbers, option) ? XDP_TX : XDP_DROP;
}
