/*
 * A program that is run as `ld.so PROGRAM`. The thread takes that program's profile at its first
 * call that the loader would not make, so `ldd`, which stops before then, runs nothing.
 */

#include "common/arch.c"
#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/applets.c"
#include "monitor/calls.c"
#include "monitor/lifecycle.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/policy.c"
#include "monitor/roots.c"
#include "monitor/runs.h"
#include "monitor/scratch.c"
#include "monitor/shares.c"
#include "monitor/threads.c"

INLINE bool is_still_loading(struct scratch *work, struct loading *loading, u64 call)
{
    u64 *arguments = work->inquiry.arguments;
    read_arguments(arguments, call);
    /* The program is the first code to be mapped. */
    if (IS_MAPPING(call) && arguments[2] & PROT_EXEC && !loading->file)
        loading->file = open_file((u32)arguments[4]);
    /* Its last act is to make what it has relocated read-only. For `ldd -r`, it then reports. */
    if (IS_MPROTECT(call)) {
        loading->is_relocated |= arguments[2] && loading->file;
        return true;
    }
    return loading->is_relocated ? IS_LOADERS_REPORT(call) : IS_LOADER_CALL(call);
}

/* Returns false while the call is the loader's, and so is not judged. */
INLINE bool finish_loading(void)
{
    hold_scratch();
    u32 tid = current_tid();
    struct settings *settings = get_settings();
    struct scratch *work = get_scratch();
    struct host *host = get_host();
    struct thread *thread = find_thread(tid);
    struct loading *loading = loadings.lookup(&tid);
    if (!settings || !work || !host || !thread ||
        (loading && is_still_loading(work, loading, thread->call)))
        return false;
    thread->awaits = AWAITS_NOTHING;
    if (!loading || !loading->file)
        return true;
    work->starter = loading->starter;
    work->user = paying_user(current_task());
    work->loader = thread->profile;
    work->run_path = 0;
    use_own_arguments(work);
    name_executable(work, loading->file, current_task(), host);
    place_root(work, current_task(), host);
    find_unit(work, current_task(), settings);
    loadings.delete(&tid);
    if (!(thread = find_thread(current_tid())))
        return false;
    switch_program(work, thread, listed_role(work), settings);
    return thread->watched;
}

/* Reached by a tail call from the slow path, to which it goes back. */
int on_loader_call(struct bpf_raw_tracepoint_args *ctx)
{
    if (finish_loading())
        stages.call(ctx, STAGE_JUDGE);
    return PASS_ON;
}
