/* Sends some frames round and round for a time, flat out or at a rate. */

#define _GNU_SOURCE
#include <sched.h>
#include <stdint.h>
#include <sys/socket.h>
#include <time.h>

enum { BATCH = 16, RING = 1024 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* Returns how many were sent. The receiver works on this core, and so holds the sender up. At a
 * rate, the packets that fall more than a ring behind are left out, as a network card would. */
long offer(int packet_socket, uint8_t *frames, int count, int size, double rate, double seconds)
{
    struct iovec parts[BATCH];
    struct mmsghdr messages[BATCH];
    long sent = 0, next = 0;
    for (double began = now(), elapsed; (elapsed = now() - began) < seconds;) {
        long due = rate ? elapsed * rate : next + BATCH;
        next = due - next > RING ? due - RING : next;
        int batch = due - next < BATCH ? due - next : BATCH;
        for (int at = 0; at < batch; at++) {
            parts[at] = (struct iovec){frames + (next + at) % count * size, size};
            messages[at] = (struct mmsghdr){.msg_hdr = {.msg_iov = &parts[at], .msg_iovlen = 1}};
        }
        int taken = batch ? sendmmsg(packet_socket, messages, batch, 0) : 0;
        if (taken < 0)
            sched_yield();
        sent += taken > 0 ? taken : 0;
        next += taken > 0 ? taken : 0;
    }
    return sent;
}
