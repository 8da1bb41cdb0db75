/*
 * Multi-call binaries, such as busybox, whose arguments choose among many programs. An applet is
 * named as if it were a file below the binary: /bin/busybox/sh.
 */

#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/paths.c"
#include "monitor/runs.h"
#include "monitor/scratch.c"

#define LINKS_OF_MULTI_CALL 32
#define LINKS_EXAMINED 8
#define APPLET_AMONG 3 /* arguments, as in `ld.so busybox sh` */

/* Only the links that the kernel has cached can be seen, so what they showed is remembered. */
BPF_TABLE("lru_hash", struct stamp, u8, multi_call_files, 1024);

/* ebph/profiles/names.py has the same list. */
INLINE bool is_multi_call_name(u64 start)
{
    return begins_with(start, "busybox") || begins_with(start, "toybox") ||
           begins_with(start, "coreutil") || begins_with(start, "uu-coreu") ||
           begins_with(start, "uutils");
}

/* musl's library is its loader too, and on most systems ld-musl is only a link to it. */
INLINE bool is_loader_name(u64 start)
{
    return begins_with(start, "ld-linux") || begins_with(start, "ld-musl") ||
           begins_with(start, "ld-2.") || begins_with(start, "ld.so") ||
           begins_with(start, "libc.so");
}

INLINE u64 start_of_name(u64 dentry)
{
    return read64(read64(dentry + AT_DENTRY_NAME));
}

INLINE bool has_multi_call_link(struct scratch *work, u64 inode)
{
    work->position = read64(inode + AT_INODE_LINKS);
#pragma nounroll
    for (int link = 0; link < LINKS_EXAMINED && fresh(work->position); link++) {
        if (is_multi_call_name(start_of_name(work->position - AT_DENTRY_LINKS)))
            return true;
        work->position = read64(work->position);
    }
    return false;
}

INLINE bool is_multi_call(struct scratch *work, u64 file)
{
    u64 inode = read64(file + AT_FILE_INODE), links = read32(inode + AT_INODE_LINK_COUNT);
    u8 known = 1;
    if (links >= LINKS_OF_MULTI_CALL ||
        is_multi_call_name(start_of_name(read64(file + AT_FILE_PATH + AT_PATH_DENTRY))))
        return true;
    if (links > 1 && has_multi_call_link(work, inode))
        multi_call_files.insert(&work->program.stamp, &known);
    return multi_call_files.lookup(&work->program.stamp);
}

/* Leaves in work->length how long the last name in work->script is. */
INLINE void measure_last_name(struct scratch *work, u64 size, u8 other_separator)
{
    work->position = size - 1;
    work->length = 0;
#pragma nounroll
    for (int turn = 0; turn < APPLET_BYTES - 1 && fresh(work->position); turn++) {
        u8 before = work->script[(fresh(work->position) - 1) & PATH_MASK];
        if (before == '/' || before == other_separator)
            return;
        work->position--;
        work->length++;
    }
}

/*
 * The binary goes by its first argument, not by the path that it was run by, and so must we. If
 * that is its own name it goes by the next, as in `busybox sh` and `coreutils --coreutils-prog=ls`.
 */
INLINE void choose_applet(struct scratch *work)
{
    clear(&work->applet);
    work->applet[0] = '-';
    work->applet_length = 1;
#pragma unroll
    for (int number = 0; number < APPLET_AMONG; number++) {
        u64 at = fresh(work->arguments);
        s64 size = bpf_probe_read_user_str(work->script, sizeof work->script, (void *)at);
        if (at >= work->arguments_end || size < 2 || size == sizeof work->script)
            return;
        work->arguments += size;
        measure_last_name(work, size, number ? '=' : '/');
        /* A dash marks a login shell in the first argument, and an option in a later one. */
        u64 dashes = work->script[fresh(work->position) & PATH_MASK] == '-';
        if (fresh(work->length) <= dashes || (number && dashes))
            return;
        work->applet_length = work->length - dashes;
        clear(&work->applet);
        bpf_probe_read_kernel(work->applet, fresh(work->applet_length) % APPLET_BYTES,
                              &work->script[(fresh(work->position) + dashes) & PATH_MASK]);
        u64 start = fresh(*(u64 *)work->applet);
        if (!is_multi_call_name(start) && !is_loader_name(start))
            return;
    }
}

INLINE void use_own_arguments(struct scratch *work)
{
    u64 memory = read64(current_task() + AT_TASK_MEMORY);
    work->arguments = read64(memory + AT_MEMORY_ARGUMENTS);
    work->arguments_end = read64(memory + AT_MEMORY_ARGUMENTS_END);
}

/* As name_file, for a file that is run with the arguments from work->arguments on. */
INLINE void name_executable(struct scratch *work, u64 file, u64 task, struct host *host)
{
    begin_file_name(work, file);
    if (is_multi_call(work, file)) {
        choose_applet(work);
        prepend(work, (u64)work->applet, fresh(work->applet_length));
        work->program.flags |= NAME_APPLET;
    }
    prepend_directories(work, file + AT_FILE_PATH, root_path_of(task));
    finish_name(work, task, host);
}
