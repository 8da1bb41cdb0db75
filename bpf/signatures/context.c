/* What the chain's functions work with.
 *
 * The verifier checks each function once, however often it is called, so a long loop is split into
 * one function that takes 64 steps and another that calls it. BCC gives a function one argument,
 * which here holds both the CPU and an item. Anything else goes through `work`. */

#include "firewall/context.c"
#include "common/compiler.c"
#include "signatures/handover.c"
#include "signatures/signatures.h"

/* Made anew for each chain, in the size that it needs. */
BPF_F_TABLE("array", u32, u64, automaton, 1, BPF_F_MMAPABLE);
BPF_ARRAY(key_marks, u64, 1); /* for each CPU and key: the serial, and below it the first place */
BPF_PERCPU_ARRAY(tallies, u64, TALLIES);
BPF_RINGBUF_OUTPUT(matches, 1);
BPF_RINGBUF_OUTPUT(copies, 1);
BPF_ARRAY_OF_MAPS(worker_rings, "copies", MAX_WORKERS);

#define CPU_BITS 16
#define call(chain, function, item)                                                                \
    ((int (*)(u64))(function))((chain)->cpu | (u64)(item) << CPU_BITS)

/* What has been done with the packet. */
enum { COPIED = 1, SCANNED_ALREADY = 2, MARKED = 4, PASSED = 8, DROPPED = 16, WANTED = 32 };
enum { WANTED_INLINE = 64, SID_SHIFT = 32 }; /* Above the flags is the sid that decided. */

struct chain {
    struct context context;
    struct work *work;
    u64 cpu, item;
};

INLINE bool open_chain(struct chain *chain, u64 argument)
{
    u32 cpu = chain->cpu = (u16)argument;
    chain->item = argument >> CPU_BITS;
    chain->work = works.lookup(&cpu);
    return chain->work && open_context(&chain->context, 0, 0);
}

INLINE u64 chain_word(struct chain *chain, u64 offset)
{
    return word_at(&chain->context, offset);
}

/* Keeps an index inside an array whose size is a power of two, in a way that the verifier sees. */
INLINE u64 within(u64 index, u64 size)
{
    opaque(index);
    return index & (size - 1);
}

INLINE void tally(u32 which, u64 amount)
{
    u64 *total = tallies.lookup(&which);
    if (total)
        *total += amount;
}
