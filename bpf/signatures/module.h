/* What a user's module sees. Public: a field may be added, but none may change its meaning. */

#define EBPH_PAYLOAD 2048
#define EBPH_PRIVATE_OFFSET 2048 /* of the packet in its CPU's struct work */

enum ebph_verdict { EBPH_NEXT, EBPH_LOG, EBPH_DROP };

/* Numbers are in host order. What a packet does not have is 0. */
struct ebph_packet {
    u8 src[16]; /* IPv4 is mapped */
    u8 dst[16];
    u32 size;     /* of the payload */
    u32 captured; /* how much of it is here */
    u16 sport;
    u16 dport;
    u8 version;
    u8 proto;
    u8 ttl;
    u8 flags;
    u8 icmp_type;
    u8 is_later_fragment;
    u8 reserved[6];
    u8 payload[EBPH_PAYLOAD];
};
