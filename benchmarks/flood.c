/* Sends copies of a UDP or TCP frame, each from one of `sources` addresses chosen at random.
 * Address n is scatter(n), as in testbed.py. */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <sched.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>

enum { BATCH = 64, FRAME = 60, IP_HEADER = 14, MOST_REFUSALS = 1000000 };

static uint32_t scatter(uint32_t number)
{
    number = number * 0x9e3779b & 0xfffffff;
    number ^= number >> 13;
    return 0xf0000000 | (number * 0x5bd1e99 & 0xfffffff);
}

static void set_checksum(uint8_t *place, const uint8_t *bytes, int size, uint32_t sum)
{
    place[0] = place[1] = 0;
    for (int at = 0; at < size; at += 2)
        sum += bytes[at] << 8 | bytes[at + 1];
    sum = (sum & 0xffff) + (sum >> 16);
    sum = ~(sum + (sum >> 16));
    place[0] = sum >> 8;
    place[1] = sum;
}

static void set_source(uint8_t *frame, uint32_t source)
{
    uint8_t *ip = frame + IP_HEADER;
    int payload = FRAME - IP_HEADER - 20;
    source = htonl(source);
    memcpy(ip + 12, &source, sizeof source);
    set_checksum(ip + 10, ip, 20, 0);
    if (ip[9] == IPPROTO_TCP)
        set_checksum(ip + 36, ip + 12, 8 + payload, IPPROTO_TCP + payload);
}

/* Returns how many were sent. */
int flood(int packet_socket, const uint8_t *frame, uint32_t first, uint32_t sources, int packets)
{
    static uint64_t random;
    uint8_t frames[BATCH][FRAME];
    struct iovec parts[BATCH];
    struct mmsghdr messages[BATCH];
    for (int at = 0; at < BATCH; at++) {
        parts[at] = (struct iovec){memcpy(frames[at], frame, FRAME), FRAME};
        messages[at] = (struct mmsghdr){.msg_hdr = {.msg_iov = &parts[at], .msg_iovlen = 1}};
    }
    int sent = 0, refusals = 0;
    while (sent < packets) {
        for (int at = 0; at < BATCH; at++) {
            random = random * 6364136223846793005 + 1442695040888963407;
            set_source(frames[at], scatter(first + ((random >> 32) * sources >> 32)));
        }
        int count = sendmmsg(packet_socket, messages, BATCH, 0);
        if (count >= 0)
            sent += count;
        else if (errno != ENOBUFS || ++refusals > MOST_REFUSALS)
            break;
        else
            sched_yield(); /* the receiver has fallen behind */
    }
    return sent;
}
