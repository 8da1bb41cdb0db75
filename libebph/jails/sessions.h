/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Lines that belong to one connection, where one names the client and another the failure. */
#ifndef EBPH_SESSIONS_H
#define EBPH_SESSIONS_H

#include "patterns.h"

enum { SESSIONS = 8192, SESSION_WAYS = 4 };

struct session {
    u64 id, user, last_seen;
    bool has_other_users, owes_failure;
    struct host host;
};

/* Whether these fields are a failure, and then in `host` whose. `time` is in milliseconds. */
bool is_failure(struct session *sessions, const struct fields *fields, u64 time, struct host *host);

#endif
