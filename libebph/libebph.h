/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef LIBEBPH_H
#define LIBEBPH_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/*
 * ---- Reporting to a jail ----
 * On failure, functions return NULL or -1 and set errno. `root` is ebphd's --root; NULL means
 * $EBPH_ROOT, or else /.
 */

#define EBPH_LONGEST_CHANNEL 63
#define EBPH_LONGEST_LINE 16384
#define EBPH_MOST_READERS 32 /* besides ebphd */

#define EBPH_SHARED_MEMORY 0 /* a report makes no system call, apart from a thread's first */
#define EBPH_SOCKET 1        /* reports are sent in batches, within a millisecond */
#define EBPH_WAIT 2 /* when a thread's ring is full, wait for the readers; else overwrite */

struct ebph_writer;
struct sockaddr;

/*
 * Succeeds also while ebphd is not running, and connects when it is. Fails with EACCES for a user
 * who may not report. Any thread may use the writer, and so may a child after fork, but not a
 * signal handler. It runs one thread of its own, with every signal blocked.
 */
struct ebph_writer *ebph_writer_open(const char *root, const char *channel, unsigned flags);

/* Counts one failure for an IPv4 or IPv6 address, such as accept or recvfrom gives. */
int ebph_report_address(struct ebph_writer *writer, const struct sockaddr *address);

/* Hands one line to the jail's filter. Fails with EMSGSIZE past EBPH_LONGEST_LINE. */
int ebph_report_line(struct ebph_writer *writer, const char *line, size_t length);

/* Waits up to a second for the reports so far to be handed over: ENOTCONN or ETIMEDOUT if not. */
int ebph_writer_flush(struct ebph_writer *writer);

/* No other thread may be using the writer. */
void ebph_writer_close(struct ebph_writer *writer);

/* ---- Reading the reports, beside ebphd. A reader is for one thread. ---- */

struct ebph_reader;

/* Its pointers last until the next ebph_read. */
struct ebph_report {
    const char *channel;
    int family;       /* AF_INET, AF_INET6, or AF_UNSPEC for a line */
    const void *data; /* the address in network order, or the line without a NUL */
    size_t length;
};

/* ebphd must be running. Fails with EUSERS past EBPH_MOST_READERS. */
struct ebph_reader *ebph_reader_open(const char *root);

/* Returns 1 with a report, or 0 after `milliseconds` with none; -1 waits for ever. */
int ebph_read(struct ebph_reader *reader, struct ebph_report *report, int milliseconds);

/* How many reports were overwritten before this reader came to them. */
uint64_t ebph_reader_missed(const struct ebph_reader *reader);

void ebph_reader_close(struct ebph_reader *reader);

/*
 * ---- Command targets ----
 * They do nothing themselves: ebphd puts a uprobe on each, and the probe acts on the profile when
 * the daemon calls it. A call from any other process has no effect.
 */
void ebph_normalize(uint64_t profile);
void ebph_tolerize(uint64_t profile);
void ebph_sensitize(uint64_t profile);
void ebph_reset(uint64_t profile);
void ebph_trust(uint64_t profile);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
