/* Comes before a user's module, and makes a function of the chain out of it. It goes without the
 * private headers, whose names might clash with the user's. */

#include "signatures/module.h"

BPF_ARRAY(ebph_works, u8, 1);

static __always_inline int inspect(const struct ebph_packet *packet);

int ebph_module(u64 cpu)
{
    u32 index = cpu;
    u8 *work = ebph_works.lookup(&index);
    return work ? inspect((void *)(work + EBPH_PRIVATE_OFFSET)) : EBPH_NEXT;
}
