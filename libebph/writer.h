/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Each reporting thread writes to a ring of its own. The sender, a thread of the writer's,
 * hands the rings to ebphd or, over the socket, is itself their reader and sends on what they hold.
 */
#ifndef EBPH_WRITER_H
#define EBPH_WRITER_H

#include <pthread.h>

#include "wire.h"

struct thread_ring {
    struct thread_ring *next;
    struct pen pen;
    struct cursor sent;
    int file;
    _Atomic bool is_taken;
    bool is_announced;
};

struct ebph_writer {
    struct ebph_writer *next;
    char *folder;
    struct notice notice;
    unsigned flags;
    pthread_key_t own_ring;

    pthread_mutex_t lock; /* for the rest */
    struct thread_ring *rings;
    int socket, bell;
    pthread_t sender;
    bool has_sender, is_closing;
    _Atomic bool sender_sleeps;
    struct chunk unsent;
    struct losses losses;
};

/* With the lock held. */
void sender_send_now(struct ebph_writer *writer);
int sender_start(struct ebph_writer *writer);
void sender_connect(struct ebph_writer *writer);
void sender_announce(struct ebph_writer *writer);

void sender_wake(struct ebph_writer *writer);

#endif
