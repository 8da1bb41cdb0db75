/* What an exec runs: the program, and the script that it is given. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "footprints/calls.c"
#include "footprints/footprints.h"
#include "footprints/lookup.c"
#include "footprints/maps.c"
#include "footprints/names.c"
#include "monitor/refusal.c"
#include "monitor/runs.c"
#include "monitor/runs.h"
#include "monitor/threads.c"

#define NODE 0x65646f6e
#define SCRIPT_AMONG 3 /* arguments */

/* The letters that the program's name begins with: "python" for python3.11. */
INLINE u32 marks_of_program(struct work *work)
{
    u64 letters = 0;
#pragma unroll
    for (int at = 0; at < 8; at++) {
        u64 character = work->record.names[at];
        if (!is_letter(character))
            break;
        letters |= character << 8 * at;
    }
    return marks_of(MARK_PROGRAM, letters);
}

INLINE bool input_is_network(void)
{
    u16 family = field_of(socket_of(0), AT_SOCK_FAMILY);
    return family == AF_INET || family == AF_INET6;
}

/* The first argument that is no option. After some options, such as -c, what follows is no file. */
INLINE void examine_script_argument(struct member *member, u32 flags, u32 doubts)
{
    struct work *work = begin_access(member, ACTION_EXEC, flags | IS_ARGUMENT);
    if (!work)
        return;
    u64 memory = read64(work->task + AT_TASK_MEMORY),
        end = read64(memory + AT_MEMORY_ARGUMENTS_END);
    work->position = read64(memory + AT_MEMORY_ARGUMENTS);
#pragma unroll
    for (int number = 0; number <= SCRIPT_AMONG; number++) {
        u64 at = fresh(work->position);
        s64 size = bpf_probe_read_user_str(work->text, GIVEN_BYTES, (void *)at);
        opaque(size);
        if (at >= end || size < 2 || size > GIVEN_BYTES)
            return;
        work->position += size;
        u8 last = work->text[(size - 2) & (GIVEN_BYTES - 1)];
        if (!number)
            continue;
        if (work->text[0] != '-') {
            /* After an option, it may be that option's value. */
            work->doubts =
                doubts | (number > 1) * MAY_BE_NO_SCRIPT | (work->text[0] != '/') * MAY_LACK_SUFFIX;
            if (take_text(work, size, AT_FDCWD))
                run(FN_EXAMINE_NAME, 0);
            return;
        }
        if (work->text[1] == '-' || last == 'c' || last == 'e' || last == 'm' || last == 'r')
            return;
    }
}

/* Whether the first argument is such as -c, which no worker of a server begins with. */
INLINE bool is_given_code(struct work *work, u32 marks)
{
    u8 *name = work->record.names;
    bool is_php = name[0] == 'p' && name[1] == 'h', is_python = name[0] == 'p' && name[1] == 'y';
    u8 option = is_php ? 'r' : is_python || marks & MARKS_SHELL ? 'c' : 'e';
    u64 start = read64(read64(work->task + AT_TASK_MEMORY) + AT_MEMORY_ARGUMENTS);
    s64 size = bpf_probe_read_user_str(work->text, GIVEN_BYTES, (void *)start);
    return bpf_probe_read_user_str(work->text, 4, (void *)(start + size)) == 3 &&
           work->text[0] == '-' && work->text[1] == option;
}

INLINE u64 inode_of_program(u64 task)
{
    return read64(read64(read64(task + AT_TASK_MEMORY) + AT_MEMORY_EXECUTABLE) + AT_FILE_INODE);
}

/* To run busybox as sh is not to run it as wget. A hard link names its applet already. */
INLINE void examine_applet(struct member *member, u64 file, u32 flags)
{
    struct thread *thread = find_thread(current_tid());
    u32 id = thread ? thread->profile : 0;
    struct first_run *first = first_runs.lookup(&id);
    struct work *work = get_work();
    if (!first || !work || !first->applet[0] || *(u64 *)first->applet == work->stems[0] ||
        !begin_access(member, ACTION_EXEC, flags))
        return;
    s64 size = bpf_probe_read_kernel_str(work->text, APPLET_BYTES, first->applet);
    add_name(work, (u64)work->text, size - 1, 0);
    start_at(work, file + AT_FILE_PATH);
    run(FN_WALK_UP, 0);
    run(FN_EXAMINE_PATH, 0);
}

/* `caller` is a task that still runs the program which made the exec. */
INLINE void examine_program(struct member *member, u64 program, u32 flags, u64 caller)
{
    struct work *work = begin_access(member, ACTION_EXEC, flags);
    if (!work)
        return;
    u64 file = read64(program + AT_BINPRM_FILE);
    start_at(work, file + AT_FILE_PATH);
    run(FN_WALK_UP, 0);
    u32 marks = marks_of_program(work);
    if (marks & MARKS_SHELL && input_is_network())
        flags |= TRAIT_SOCKET_INPUT;
    if (is_interpreted(program)) {
        /* The check judged the script itself. The name that is judged here may only be a link. */
        if (member->flags & HAS_PASSED_CHECK && !(flags & TRAIT_SOCKET_INPUT))
            work->moment = MOMENT_AFTER;
        if (begin_access(member, ACTION_EXEC, flags) &&
            take_kernel_text(work, read64(program + AT_BINPRM_NAME), AT_FDCWD))
            run(FN_EXAMINE_NAME, 0);
        return;
    }
    /* The arguments are in place only after the exec. */
    bool has_arguments = work->moment == MOMENT_EXEC && marks & MARKS_INTERPRETER;
    bool is_same_program = read64(file + AT_FILE_INODE) == inode_of_program(caller);
    if (is_same_program &&
        !(has_arguments && member->flags & IS_SERVING && is_given_code(work, marks)))
        work->doubts = MAY_BE_WORKER;
    work->record.flags |= flags;
    run(FN_EXAMINE_PATH, 0);
    bool is_node = *(u32 *)work->record.names == NODE;
    if (has_arguments && !(work->record.flags & IS_STOPPED))
        examine_script_argument(member, flags & IS_ENTRY,
                                is_same_program * MAY_BE_WORKER | is_node * MAY_LACK_SUFFIX);
    else if (work->moment == MOMENT_EXEC && !(work->record.flags & IS_STOPPED))
        examine_applet(member, file, flags & IS_ENTRY);
}
