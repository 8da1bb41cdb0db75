/*
 * Loads for the jails. A transport is libebph's flags, or the path of a log file.
 *
 *   reports rate FLAGS COUNT DISTINCT   reports addresses as fast as it can
 *   reports server TRANSPORT            takes datagrams, and reports the unwanted ones
 *   reports reader TRANSPORT            a second reader
 *   reports clients INTERFACE SECONDS 4|6|46
 *
 * The last three print their counts when they end; the server and the reader end at SIGTERM.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <libebph.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { PORT = 7000, CLIENTS = 131068, WANTED_CLIENTS = 254, ONE_WANTED_IN = 20, BATCH = 60 };
enum { MOST_PER_SECOND = 1000000, RECEIVE_BUFFER = 64 << 20, FRAME = 64, LINE = 80 };

static volatile sig_atomic_t is_ending;

static void end(int signal)
{
    is_ending = signal;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static struct ebph_writer *open_writer(const char *flags)
{
    struct ebph_writer *writer = ebph_writer_open(NULL, "bench", atoi(flags));
    if (!writer)
        abort();
    return writer;
}

static void rate(const char *flags, long count, long distinct)
{
    struct ebph_writer *writer = open_writer(flags);
    struct sockaddr_in address = {.sin_family = AF_INET};
    for (long number = 0; number < count; number++) {
        address.sin_addr.s_addr = htonl(0xf0000000 + number % distinct);
        ebph_report_address(writer, (struct sockaddr *)&address);
    }
    ebph_writer_close(writer);
}

static void server(const char *transport)
{
    struct sockaddr_in6 own = {.sin6_family = AF_INET6, .sin6_port = htons(PORT)}, from[BATCH];
    int log = *transport == '/' ? open(transport, O_WRONLY | O_APPEND) : -1;
    struct ebph_writer *writer = log < 0 ? open_writer(transport) : NULL;
    int listener = socket(AF_INET6, SOCK_DGRAM, 0), room = RECEIVE_BUFFER;
    long wanted = 0, unwanted = 0;
    char kinds[BATCH], text[BATCH * LINE], name[INET6_ADDRSTRLEN];
    struct iovec parts[BATCH];
    struct mmsghdr messages[BATCH];
    setsockopt(listener, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room);
    if (bind(listener, (struct sockaddr *)&own, sizeof own) || write(STDOUT_FILENO, "\n", 1) < 0)
        abort();
    for (int i = 0; i < BATCH; i++) {
        parts[i] = (struct iovec){&kinds[i], 1};
        messages[i].msg_hdr = (struct msghdr){&from[i], sizeof *from, &parts[i], 1, NULL, 0, 0};
    }
    while (!is_ending) {
        int count = recvmmsg(listener, messages, BATCH, MSG_DONTWAIT, NULL), size = 0;
        for (int i = 0; i < count; i++) {
            ++*(kinds[i] == 'w' ? &wanted : &unwanted);
            if (kinds[i] != 'w' && writer)
                ebph_report_address(writer, (struct sockaddr *)&from[i]);
            else if (kinds[i] != 'w')
                size += sprintf(text + size, "unwanted from %s\n",
                                inet_ntop(AF_INET6, &from[i].sin6_addr, name, sizeof name));
        }
        if (size && write(log, text, size) < 0)
            abort();
        if (count <
            BATCH) /* being woken for each would cost the sender's core more than XDP does */
            usleep(500);
    }
    printf("%ld %ld\n", wanted, unwanted);
}

static void reader(const char *transport)
{
    static char text[1 << 16];
    int log = *transport == '/' ? open(transport, O_RDONLY) : -1;
    struct ebph_reader *reports = log < 0 ? ebph_reader_open(NULL) : NULL;
    struct ebph_report report;
    long count = 0;
    if (write(STDOUT_FILENO, "\n", 1) < 0)
        abort();
    while (!is_ending && reports)
        count += ebph_read(reports, &report, 100) > 0;
    while (!is_ending) {
        ssize_t size = read(log, text, sizeof text);
        for (ssize_t at = 0; at < size; at++)
            count += text[at] == '\n';
        if (size < (ssize_t)sizeof text)
            usleep(1000);
    }
    printf("%ld\n", count);
}

static uint16_t checksum(const unsigned char *bytes, size_t size, uint32_t sum)
{
    for (size_t at = 0; at < size; at += 2)
        sum += bytes[at] << 8 | bytes[at + 1];
    sum = (sum & 0xffff) + (sum >> 16);
    return htons(~(sum + (sum >> 16))) ?: 0xffff;
}

/* To the host of testbed.py, from 240.0.0.0/4, or from a /64 of its own in 2001:db8::/32. */
static size_t build_frame(unsigned char *frame, uint32_t client, int is_ipv6, char kind)
{
    static const unsigned char four[] = {0x45, 0, 0, 30, [8] = 64, 17, [16] = 10, 77, 0, 1};
    static const unsigned char six[] = {0x60, [5] = 10, 17,       64,   0x20, 0x01,
                                        0x0d, 0xb8,     [23] = 1, 0xfd, 0x77, [39] = 1};
    const unsigned char datagram[] = {0x9c, 0x40, PORT >> 8, PORT & 0xff, 0, 10, 0, 0, kind, 0};
    size_t header = is_ipv6 ? sizeof six : sizeof four;
    uint32_t source = htonl(is_ipv6 ? client : 0xf0000000 + client);
    memcpy(frame, is_ipv6 ? "\2\0\0\0\0\1\2\0\0\0\0\2\x86\xdd" : "\2\0\0\0\0\1\2\0\0\0\0\2\x08",
           14);
    unsigned char *ip = memcpy(frame + 14, is_ipv6 ? six : four, header);
    memcpy(ip + 12, &source, sizeof source);
    memcpy(ip + header, datagram, sizeof datagram);
    uint16_t sum = is_ipv6 ? checksum(ip + 8, 32 + 10, 17 + 10) : checksum(ip, header, 0);
    memcpy(ip + (is_ipv6 ? header + 6 : 10), &sum, sizeof sum);
    return 14 + header + sizeof datagram;
}

static void clients(const char *interface, double seconds, const char *families)
{
    struct sockaddr_ll device = {.sll_family = AF_PACKET, .sll_ifindex = if_nametoindex(interface)};
    int sender = socket(AF_PACKET, SOCK_RAW, 0), yes = 1;
    unsigned char frames[BATCH][FRAME];
    struct iovec parts[BATCH];
    struct mmsghdr messages[BATCH];
    long wanted = 0, unwanted = 0;
    setsockopt(sender, SOL_PACKET, PACKET_QDISC_BYPASS, &yes, sizeof yes);
    if (bind(sender, (struct sockaddr *)&device, sizeof device))
        abort();
    for (double began = now(); now() < began + seconds;) {
        if (wanted + unwanted > (now() - began) * MOST_PER_SECOND)
            continue;
        for (int i = 0; i < BATCH; i++) {
            int is_wanted = i % ONE_WANTED_IN == 0;
            uint32_t client =
                is_wanted ? CLIENTS + wanted++ % WANTED_CLIENTS : unwanted++ % CLIENTS;
            int is_ipv6 = families[client % strlen(families)] == '6';
            parts[i].iov_len = build_frame(frames[i], 1 + client, is_ipv6, is_wanted ? 'w' : 'u');
            parts[i].iov_base = frames[i];
            messages[i].msg_hdr = (struct msghdr){.msg_iov = &parts[i], .msg_iovlen = 1};
        }
        for (int sent = 0; sent < BATCH && now() < began + seconds + 1;) {
            int count = sendmmsg(sender, messages + sent, BATCH - sent, 0);
            sent += count > 0 ? count : sched_yield();
        }
    }
    printf("%ld %ld\n", wanted, unwanted);
}

int main(int count, char **word)
{
    signal(SIGTERM, end);
    if (count == 5 && !strcmp(word[1], "rate"))
        rate(word[2], atol(word[3]), atol(word[4]));
    else if (count == 5 && !strcmp(word[1], "clients"))
        clients(word[2], atof(word[3]), word[4]);
    else if (count == 3)
        (strcmp(word[1], "server") ? reader : server)(word[2]);
    return count != 3 && count != 5;
}
