/* Changes that the daemon cannot make by writing a map, since threads write the same entries. */

#include "common/call_ids.h"
#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/calibration.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/pairs.c"
#include "monitor/paths.c"
#include "monitor/preemption.c"
#include "monitor/states.c"

INLINE void record_host(struct host *host)
{
    u64 task = current_task();
    u64 mounts = read64(read64(task + AT_TASK_NAMESPACES) + AT_NAMESPACES_MOUNT);
    host->daemon = bpf_get_current_pid_tgid() >> 32;
    host->root = read64(root_path_of(task) + AT_PATH_DENTRY);
    host->user_namespace = read64(mounts + AT_MOUNTS_OWNER);
    record_pid_namespace(host);
}

/* Arguments: an enum control, a profile, and what that request needs. */
int control(struct bpf_raw_tracepoint_args *ctx)
{
    u64 request = ctx->args[0];
    u32 id = ctx->args[1];
    struct host *host = get_host();
    struct settings *settings = get_settings();
    struct profile *profile = profiles.lookup(&id);
    if (host && request == CONTROL_SETUP)
        record_host(host);
    if (request == CONTROL_LOCATE)
        locate_program(ctx->args[2], ctx->args[3], ctx->args[4]);
    if (!settings || !profile)
        return 0;

    if (request == CONTROL_ADVANCE) {
        freeze_if_stable(profile, settings);
        make_normal_if_due(id, profile, settings);
        return 1;
    }
    if (request == CONTROL_SET_RULES) {
        profile->rules = ctx->args[2];
        profile->is_proxy = ctx->args[3];
        profile->classified = 1;
    }
    if (request == CONTROL_TEACH) {
        struct pairs *matrix = pairs_of(id);
        if (!matrix)
            return 0;
        add_pairs(id, matrix, assign_index(matrix, ctx->args[2]), ctx->args[3], (u8)ctx->args[4],
                  ctx->args[5]);
    }
    if (request == CONTROL_UNTEACH) {
        struct pairs *matrix = pairs.lookup(&id);
        if (matrix)
            remove_pairs(id, matrix, ctx->args[2], ctx->args[3], (u8)ctx->args[4]);
    }
    if (request == CONTROL_PARDON)
        profile->pardoned_at = bpf_ktime_get_ns();
    if (request == CONTROL_CALIBRATE) {
        profile->episodes = ctx->args[2];
        count_episode(profile, ctx->args[3]);
    }
    if (request == CONTROL_IGNORE) {
        struct pairs *matrix = pairs.lookup(&id);
        u64 call = ctx->args[2];
        opaque(call);
        if (matrix)
            matrix->index[call % CALL_IDS] = ctx->args[3] ? IGNORED_INDEX : 0;
    }
    touch(id);
    return 1;
}
