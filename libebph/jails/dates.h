/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef EBPH_DATES_H
#define EBPH_DATES_H

#include "patterns.h"

u64 number_in(struct text text);

/*
 * In milliseconds since 1970, or 0 if the fields hold no time. What they leave out is taken from
 * `now`. `zone` is in seconds east of UTC, or LOCAL_ZONE.
 */
u64 date_of(const struct fields *fields, int zone, u64 now);

#endif
