/* Keeping signal handlers and restarted calls out of the window of the code they interrupt. */

#include "common/arch.c"
#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/delay.c"
#include "monitor/monitor.h"
#include "monitor/preemption.c"
#include "monitor/threads.c"

#define SIG_IGN 1
#define SIGCHLD 17
#define TASK_STOPPED_OR_TRACED 0xc
#define TASK_FREEZABLE 0x2000
#define TASK_FROZEN 0x8000
#define JOBCTL_TRAP_FREEZE (1 << 23)

INLINE void note_interruption(struct thread *thread, char *registers)
{
    if (!call_was_interrupted(registers))
        return;
    thread->window.interrupted = 1;
    thread->batch = 0;
}

/* The stack is a ring, so handlers left by longjmp fall off its far end. */
INLINE void suspend_window(struct thread *thread)
{
    thread->suspended[++thread->signal_top % SIGNAL_DEPTH] = thread->window;
    if (thread->signal_depth < SIGNAL_DEPTH)
        thread->signal_depth++;
    clear_window(&thread->window);
}

int on_signal_delivered(struct bpf_raw_tracepoint_args *ctx)
{
    struct thread *thread = find_thread(current_tid());
    if (!thread || !thread->watched)
        return 0;
    char *registers = user_registers();
    note_interruption(thread, registers);
    if (read64(ctx->args[2] + AT_ACTION_HANDLER) <= SIG_IGN)
        return 0;
    if ((u32)ctx->args[0] != SIGCHLD && (u32)ctx->args[0] != SIGCONT)
        thread->turned_at = bpf_jiffies64();
    thread->window.stack_pointer = saved_register(registers, AT_REGS_SP);
    suspend_window(thread);
    return 0;
}

/* A group stop, a debugger or the freezer restarts a thread's call with no signal delivered. */
int on_switch(struct bpf_raw_tracepoint_args *ctx)
{
    u64 state = ctx->args[3];
    note_skips();
    if (!(state & (TASK_STOPPED_OR_TRACED | TASK_FREEZABLE | TASK_FROZEN)))
        return 0;
    char *task = (char *)bpf_get_current_task_btf();
    if (state & TASK_FREEZABLE && !(*(u64 *)(task + AT_TASK_JOBCTL) & JOBCTL_TRAP_FREEZE))
        return 0;
    struct thread *thread = find_thread(current_tid());
    if (thread)
        note_interruption(thread, user_registers());
    return 0;
}

/* How many newer handlers were left by longjmp, going by the stack that this one returns to. */
INLINE u32 abandoned_handlers(struct thread *thread)
{
    u64 returns_to, frame = saved_register(user_registers(), AT_REGS_SP);
    bpf_probe_read_user(&returns_to, sizeof returns_to, (void *)(frame + AT_SIGNAL_FRAME_SP));
#pragma nounroll
    for (u32 newer = 0; newer < SIGNAL_DEPTH && newer < thread->signal_depth; newer++) {
        u64 slot = thread->signal_top - newer;
        opaque(slot);
        if (thread->suspended[slot % SIGNAL_DEPTH].stack_pointer == returns_to)
            return newer;
    }
    return 0;
}

INLINE void resume_window(struct thread *thread)
{
    thread->signal_depth--;
    thread->window = thread->suspended[thread->signal_top-- % SIGNAL_DEPTH];
    if (thread->window.interrupted)
        thread->batch = 0;
}

INLINE void return_from_handler(struct thread *thread)
{
    if (!thread->signal_depth) {
        clear_window(&thread->window);
        return;
    }
    u32 abandoned = thread->signal_depth > 1 ? abandoned_handlers(thread) : 0;
    thread->signal_top -= abandoned;
    thread->signal_depth -= abandoned;
    resume_window(thread);
}

/* Whether this call only carries on the one before. */
INLINE bool is_restart(struct thread *thread)
{
    bool repeated = thread->window.interrupted && thread->window.filled &&
                    thread->window.calls[0] == thread->call;
    thread->window.interrupted = 0;
    return repeated || IS_RESTART_SYSCALL(thread->call);
}
