/* The programs that return the error for a call that refusing.c has marked. */

#include "common/arch.c"
#include "common/compiler.c"
#include "common/kernel.c"
#include "footprints/files.c"
#include "footprints/footprints.h"
#include "footprints/maps.c"
#include "monitor/preemption.c"
#include "monitor/refusal.c"

INLINE bool is_refusing(void)
{
    char *task = (char *)bpf_get_current_task_btf();
    struct thread *thread = find_thread(*(u32 *)(task + AT_TASK_TID));
    if (!thread || !thread->refusing)
        return false;
    /* These threads make no call that would end the mark. */
    if (!thread->watched || *(u32 *)(task + AT_TASK_FLAGS) & PF_IO_WORKER)
        thread->refusing = 0;
    return thread->watched;
}

/* As an LSM program, or as fmod_ret on a security_ function. */
int enforce(void *context)
{
    return is_refusing() ? -EPERM : 0;
}

/* At the return of those functions. An fmod_ret program may be skipped, and the call go through. */
int on_not_enforced(void *registers)
{
    if (!read32((u64)registers + AT_RESULT) && is_refusing()) {
        count_lost_check();
        bpf_send_signal(SIGKILL);
    }
    return 0;
}

/* On a cgroup's socket hooks, where 0 means EPERM. */
int enforce_in_cgroup(void *context)
{
    if (is_refusing())
        return 0;
    return 1;
}

/* Refuses a socket that cannot exist anyway, since a program may load and never be called. */
int refuse_probe(u64 *context)
{
    return read32((u64)(context + 2)) == PROBE_PROTOCOL ? -EPERM : 0;
}
