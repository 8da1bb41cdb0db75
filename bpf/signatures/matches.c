/* What comes of a match: a count, an alert, a module's verdict, or a copy for a worker. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/maps.c"
#include "firewall/rules.c"
#include "signatures/context.c"
#include "signatures/holding.c"
#include "signatures/module.h"
#include "signatures/signatures.h"
#include "signatures/thresholds.c"

#define HEADERS __builtin_offsetof(struct ebph_packet, payload)
#define VERDICT_SHIFT 32
_Static_assert(HEADERS == sizeof(((struct match *)0)->headers), "a match holds the headers");
_Static_assert(EBPH_PRIVATE_OFFSET == __builtin_offsetof(struct work, packet), "modules find it");

INLINE void report(struct chain *chain, u32 signature, u32 verdict)
{
    struct match *match = matches.ringbuf_reserve(sizeof *match);
    if (!match)
        return tally(TALLY_LOST_ALERTS, 1);
    match->signature = signature;
    match->verdict = verdict;
    __builtin_memcpy(match->headers, &chain->work->packet, HEADERS);
    matches.ringbuf_submit(match, BPF_RB_NO_WAKEUP);
}

/* The item is the signature, and above it the verdict. That of a pass rule is EBPH_NEXT. */
int record_match(u64 argument)
{
    struct chain chain;
    if (!open_chain(&chain, argument))
        return 0;
    u32 signature = chain.item, verdict = chain.item >> VERDICT_SHIFT;
    bool drops = verdict == EBPH_DROP && parameter(SIGNATURES_DROP);
    struct rule_count *counts = rule_counts.lookup(&signature);
    u32 loudness = parameter(HAS_THRESHOLDS) ? call(&chain, CALL_APPLY_THRESHOLD, signature) : LOUD;
    if (!counts || loudness == IGNORED)
        return 0;
    counts->matched++;
    counts->dropped += drops;
    u64 decision = drops ? DROPPED : verdict == EBPH_NEXT ? PASSED : 0;
    u64 words = parameter(SIGNATURE_WORDS) + signature * SIGNATURE_SIZE;
    if (decision && !(chain.work->done >> SID_SHIFT))
        decision |= chain_word(&chain, words + SIGNATURE_SID) << SID_SHIFT;
    chain.work->done |= decision;
    bool alerts = loudness == LOUD && verdict != EBPH_NEXT;
    if (parameter(IS_REPLAY)
            ? alerts || decision
            : alerts && is_within_limit(&chain.context, signature, parameter(RULE_ACTIONS)))
        report(&chain, signature, verdict);
    return 0;
}

INLINE void note_match(struct chain *chain, u64 signature, u64 verdict)
{
    call(chain, CALL_RECORD_MATCH, signature | verdict << VERDICT_SHIFT);
}

/* The linker makes a call to a module that is not there return 0. */
int run_module(u64 argument)
{
    struct chain chain = {.cpu = (u16)argument, .item = argument >> CPU_BITS};
#define MODULE(n)                                                                                  \
    case n:                                                                                        \
        return call(&chain, FIRST_MODULE_CALL + (n), 0);
#define FOUR_MODULES(n) MODULE(n) MODULE(n + 1) MODULE(n + 2) MODULE(n + 3)
#define SIXTEEN_MODULES(n)                                                                         \
    FOUR_MODULES(n) FOUR_MODULES(n + 4) FOUR_MODULES(n + 8) FOUR_MODULES(n + 12)
    switch (chain.item) {
        SIXTEEN_MODULES(0)
        SIXTEEN_MODULES(16)
    }
    return EBPH_NEXT;
}

INLINE void run_modules(struct chain *chain)
{
    struct work *work = chain->work;
#pragma nounroll
    for (int ran = 0; ran < MAX_MODULES && work->modules && !(work->done & DROPPED); ran++) {
        u64 module = lowest_bit(work->modules);
        work->modules &= work->modules - 1;
        u32 verdict = call(chain, CALL_RUN_MODULE, module);
        if (verdict == EBPH_LOG || verdict == EBPH_DROP)
            note_match(chain, parameter(FIRST_MODULE_SIGNATURE) + module, verdict);
    }
}

INLINE void want_copy(struct work *work, u64 signature, bool is_inline)
{
    u64 unused = WANTED_WORDS - parameter(WANTED_WORDS_USED);
    u64 bit = signature - parameter(FIRST_WORKER_SIGNATURE);
    work->wanted[within(unused + bit / 64, WANTED_WORDS)] |= 1ULL << bit % 64;
    work->done |= WANTED | (is_inline ? WANTED_INLINE : 0);
}

INLINE void copy_to_worker(struct work *work, struct copy_trailer trailer)
{
    u32 worker = slot_of(&work->packet) % parameter(WORKERS);
    u64 words = parameter(WANTED_WORDS_USED), captured = work->packet.captured;
    void *ring = worker_rings.lookup(&worker);
    opaque(captured);
    if (!ring || captured > EBPH_PAYLOAD)
        return;
    u64 *start = work->wanted + WANTED_WORDS - words;
    *(struct copy_trailer *)(work->packet.payload + captured) = trailer;
    u64 size = words * 8 + HEADERS + captured + sizeof trailer;
    bool is_lost = bpf_ringbuf_output(ring, start, size, 0);
    tally(is_lost ? TALLY_LOST_COPIES : TALLY_COPIED, 1);
}
