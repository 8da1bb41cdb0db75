/* Noting how each program was first run. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/runs.h"
#include "monitor/scratch.c"

BPF_F_TABLE("hash", u32, struct first_run, first_runs, MAX_PROFILES, BPF_F_NO_PREALLOC);

/* work->run_path is the address of the path that exec was given, or 0. */
INLINE void note_run(struct scratch *work, u32 id)
{
    struct first_run *run = first_runs.lookup(&id), *empty = get_zeroes();
    if (!run && empty) {
        first_runs.insert(&id, empty);
        if (!(run = first_runs.lookup(&id)))
            return;
        run->in_container = work->in_container;
        run->loader = work->loader;
        if (work->program.flags & NAME_APPLET)
            copy(&run->applet, work->applet);
    }
    u64 start = read64(work->run_path);
    /* Such a path gives the number of a descriptor, and no name. */
    if (run && !run->path[0] && !begins_with(start, "/proc/") && !begins_with(start, "/dev/fd/"))
        bpf_probe_read_kernel_str(run->path, sizeof run->path, (void *)work->run_path);
}
