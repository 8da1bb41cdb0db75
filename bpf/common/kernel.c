/* Reading the kernel's own structures. The AT_* offsets come from the running kernel's BTF. */

#include "common/compiler.c"
#include "common/linking.h"
#include "monitor/monitor.h"

/* A program on a perf event must return this, or it would hide the event from other tracers. */
#define PASS_ON 1

#define PF_EXITING 0x4
#define PF_IO_WORKER 0x10
#define PF_KTHREAD 0x200000
#define MAX_CGROUP_DEPTH 32

INLINE u64 read64(u64 address)
{
    u64 value;
    bpf_probe_read_kernel(&value, sizeof value, (void *)address);
    return value;
}

INLINE u32 read32(u64 address)
{
    u32 value;
    bpf_probe_read_kernel(&value, sizeof value, (void *)address);
    return value;
}

/* From Linux 6.2, a cast makes this a plain load, where read64() takes a helper's 40 ns. Only a
 * program that goes through the linker can use it. */
INLINE u64 load64(u64 address)
{
    if (!ID_OF_CAST || !ID_OF_TWO_WORDS)
        return read64(address);
    return *((u64 * (*)(u64, u32))(KERNEL_FUNCTION_MARK + ID_OF_CAST))(address, ID_OF_TWO_WORDS);
}

INLINE u64 current_task(void)
{
    return (u64)bpf_get_current_task();
}

INLINE u32 current_tid(void)
{
    return *(u32 *)((char *)bpf_get_current_task_btf() + AT_TASK_TID);
}

INLINE bool runs_as_root(u64 task)
{
    return !read32(read64(task + AT_TASK_CREDENTIALS) + AT_CREDENTIALS_EUID);
}

INLINE u64 leader_of(u64 task)
{
    return read64(task + AT_TASK_LEADER);
}

INLINE u64 cgroup_of(u64 task)
{
    return read64(read64(task + AT_TASK_CGROUPS) + AT_CSS_SET_DEFAULT);
}

INLINE u64 open_file(u64 descriptor)
{
    u64 table = read64(read64(current_task() + AT_TASK_FILES) + AT_FILES_TABLE);
    if (descriptor >= read32(table + AT_FDTABLE_SIZE))
        return 0;
    return read64(read64(table + AT_FDTABLE_FILES) + 8 * descriptor);
}

INLINE void record_pid_namespace(struct host *host)
{
    u64 pid = read64(current_task() + AT_TASK_THREAD_PID);
    host->pid_level = read32(pid + AT_PID_LEVEL);
    host->pid_namespace =
        read64(pid + AT_PID_NUMBERS + host->pid_level * SIZE_UPID + AT_UPID_NAMESPACE);
}

/* The task's id in the daemon's pid namespace, or 0 if it has none there. */
INLINE u32 visible_id(u64 task, struct host *host)
{
    u64 pid = read64(task + AT_TASK_THREAD_PID);
    u64 number = pid + AT_PID_NUMBERS + host->pid_level * SIZE_UPID;
    if (read32(pid + AT_PID_LEVEL) < host->pid_level)
        return 0;
    return read64(number + AT_UPID_NAMESPACE) == host->pid_namespace ? read32(number) : 0;
}
