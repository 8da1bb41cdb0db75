/* Comes before a user's module, and makes a function of the chain out of it. */

BPF_ARRAY(ebph_works, struct work, 1);

static __always_inline int inspect(const struct ebph_packet *packet);

int ebph_module(u64 cpu)
{
    u32 index = cpu;
    struct work *work = ebph_works.lookup(&index);
    return work ? inspect(&work->packet) : EBPH_NEXT;
}
