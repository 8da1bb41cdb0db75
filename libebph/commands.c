/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "libebph.h"

/* The name in the assembly keeps the compiler from folding these into one function. */
#define COMMAND(name)                                                                              \
    void ebph_##name(uint64_t profile)                                                             \
    {                                                                                              \
        __asm__ volatile("nop /* " #name " */" : : "r"(profile));                                  \
    }

COMMAND(normalize)
COMMAND(tolerize)
COMMAND(sensitize)
COMMAND(reset)
COMMAND(trust)
