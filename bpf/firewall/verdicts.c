/* The end of a packet's way: it is counted, and copied if a capture wants it. */

#include "common/compiler.c"
#include "firewall/capture.h"
#include "firewall/context.c"
#include "firewall/firewall.h"

#define NO_READER (-2) /* ENOENT */

/* Made anew by each daemon. The command that captures fills them. */
BPF_ARRAY(capture_request, struct capture_request, 1);
BPF_PERCPU_ARRAY(capture_counts, struct capture_count, OUTCOMES);
BPF_PERF_OUTPUT(capture_rings);

/* Each outcome has a rate of its own, so that a flood cannot crowd a rare one out. */
INLINE void capture(struct xdp_md *frame, struct context *context, u32 outcome)
{
    u32 first = 0;
    struct capture_request *request = capture_request.lookup(&first);
    struct capture_count *counts = capture_counts.lookup(&outcome);
    if (!request || !counts || (request->interface && request->interface != frame->ingress_ifindex))
        return;
    u64 now = bpf_ktime_get_ns();
    if (counts->due > now + CAPTURE_BURST) {
        counts->skipped++;
        return;
    }
    counts->due = (counts->due > now ? counts->due : now) + request->interval;
    struct captured_frame header = {now, bpf_xdp_get_buff_len(frame), frame->ingress_ifindex,
                                    outcome, context->detail};
    u32 size = header.length < request->snap_length ? header.length : request->snap_length;
    int error = capture_rings.perf_submit_skb(frame, size, &header, sizeof header);
    if (error == NO_READER) /* which was killed, and could not switch this off */
        context->state->captured = 0;
    counts->lost += error != 0;
}

INLINE int conclude(struct xdp_md *frame, struct context *context, u64 outcome)
{
    count(outcome);
    if (parameter(IS_REPLAY))
        context->state->outcome = outcome;
    else if (unlikely(context->state->captured >> outcome & 1))
        capture(frame, context, outcome);
    return is_drop(outcome) ? XDP_DROP : XDP_PASS;
}
