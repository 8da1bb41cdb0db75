/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Each reporting thread writes to a ring of its own: a lane. The courier, a thread of the writer's,
 * hands the rings to ebphd or, over the socket, is itself their reader and sends on what they hold.
 */
#ifndef EBPH_WRITER_H
#define EBPH_WRITER_H

#include <pthread.h>

#include "wire.h"

struct lane {
    struct lane *next;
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
    pthread_key_t own_lane;

    pthread_mutex_t lock; /* for the rest */
    struct lane *lanes;
    int socket, bell;
    pthread_t courier;
    bool has_courier, is_closing;
    _Atomic bool courier_sleeps;
    struct chunk unsent;
    struct losses losses;
};

/* With the lock held. */
void courier_send_now(struct ebph_writer *writer);
int courier_start(struct ebph_writer *writer);
void courier_connect(struct ebph_writer *writer);
void courier_announce(struct ebph_writer *writer);

void courier_wake(struct ebph_writer *writer);

#endif
