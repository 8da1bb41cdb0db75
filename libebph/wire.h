/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What writers and readers say to ebphd's hub, on its SOCK_SEQPACKET socket. */
#ifndef EBPH_WIRE_H
#define EBPH_WIRE_H

#include <sys/types.h>

#include "ring.h"

enum { WIRE_VERSION = 1, RECONNECT_MILLISECONDS = 100 };

enum notice_kind {
    NOTICE_RING,    /* with its descriptor. To a reader, also where to start */
    NOTICE_BATCH,   /* followed by records; count: those overwritten before they were sent */
    NOTICE_READER,  /* asks for a slot */
    NOTICE_WELCOME, /* count: the slot */
    NOTICE_FULL,
    NOTICE_MISSED /* count: from a reader, since it last said; to one, in rings that it never got */
};

struct notice {
    uint16_t version;
    uint16_t kind;
    uint32_t sequence;
    uint64_t position;
    uint64_t count;
    char channel[EBPH_LONGEST_CHANNEL + 1];
};

/* The absolute path of the folder that holds the socket, to be freed. */
char *wire_folder(const char *root);
int wire_connect(const char *folder);

/* These never block. `chunk` may be NULL, and `file` -1. */
bool wire_send(int socket, struct notice notice, const struct chunk *chunk, int file);
/* Returns 1 with a notice, 0 if there is none yet, and -1 when the connection is of no more use. */
int wire_receive(int socket, struct notice *notice, struct chunk *chunk, int *file);

#endif
