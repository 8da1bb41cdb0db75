/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef LIBEBPH_H
#define LIBEBPH_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Command targets. They do nothing themselves: ebphd puts a uprobe on each, and the probe acts on
 * the profile when the daemon calls it. A call from any other process has no effect.
 */
void ebph_normalize(uint64_t profile);
void ebph_tolerize(uint64_t profile);
void ebph_sensitize(uint64_t profile);
void ebph_reset(uint64_t profile);
void ebph_trust(uint64_t profile);

#ifdef __cplusplus
}
#endif

#endif
