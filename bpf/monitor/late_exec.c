/* Telling from a process's new memory what it has just run, since a backup is not told. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "common/parameters.c"
#include "monitor/preemption.h"
#include "monitor/scratch.c"

#define SCRIPT_AMONG_FIRST 2 /* arguments after the interpreter, whose #! line may give it one */

INLINE bool is_same_word(struct exec_copy *exec)
{
    u64 difference = 0;
#pragma unroll
    for (int at = 0; at < sizeof exec->word / 8; at++) {
        difference |= fresh(((u64 *)exec->word)[at]) ^ fresh(((u64 *)exec->name)[at]);
        opaque(difference); /* LLVM 19 would load every word first, and overflow the stack. */
    }
    return !difference;
}

/* The kernel gives an interpreter the very path that its script was run by. */
INLINE bool is_given_its_own_path(struct exec_copy *exec, u64 memory, s64 name_size)
{
    u64 at = read64(memory + AT_MEMORY_ARGUMENTS), end = read64(memory + AT_MEMORY_ARGUMENTS_END);
    at += bpf_probe_read_user_str(exec->interpreter, sizeof exec->interpreter, (void *)at);
#pragma unroll
    for (int number = 0; number < SCRIPT_AMONG_FIRST; number++) {
        clear(&exec->word);
        s64 size = bpf_probe_read_user_str(exec->word, sizeof exec->word, (void *)at);
        if (name_size > sizeof exec->word)
            exec->word[LONGEST_COMPONENT] = exec->name[LONGEST_COMPONENT];
        if (at < end && is_same_word(exec))
            return true;
        at += size;
    }
    return false;
}

/* Returns the address of the exec's struct linux_binprm, or of as much as we read of one. */
INLINE u64 program_of_exec(struct bpf_raw_tracepoint_args *ctx)
{
    if (!parameter(IS_BACKUP))
        return ctx->args[2];
    struct scratch *work = get_scratch();
    if (!work)
        return 0;
    struct exec_copy *exec = &work->exec;
    u64 memory = read64(current_task() + AT_TASK_MEMORY);
    clear(&exec->name);
    /* The path follows the environment, at the top of the stack. */
    s64 size = bpf_probe_read_user_str(exec->name, sizeof exec->name,
                                       (void *)read64(memory + AT_MEMORY_ENVIRONMENT_END));
    u64 *interpreter = (u64 *)(exec->fields + AT_BINPRM_INTERPRETER);
    *(u64 *)(exec->fields + AT_BINPRM_FILE) = read64(memory + AT_MEMORY_EXECUTABLE);
    *(u64 *)(exec->fields + AT_BINPRM_NAME) = fresh(*interpreter) = (u64)exec->name;
    if (size > 1 && is_given_its_own_path(exec, memory, size))
        fresh(*interpreter) = (u64)exec->interpreter;
    exec->address = (u64)exec->fields;
    return fresh(exec->address);
}
