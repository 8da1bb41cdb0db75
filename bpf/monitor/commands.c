/* The administrator's commands: uprobes on libebph.so, which answer the daemon alone. */

#include "common/arch.c"
#include "common/compiler.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/pairs.c"
#include "monitor/states.c"

enum command { NORMALIZE, TOLERIZE, SENSITIZE, RESET, TRUST };

INLINE void return_to(struct profile *profile, u64 state, bool upgraded)
{
    profile->upgraded = upgraded;
    __sync_lock_test_and_set(&profile->state, state);
    restart_counts(profile);
}

INLINE void carry_out(enum command command, u32 id, struct profile *profile,
                      struct settings *settings)
{
    switch (command) {
    case NORMALIZE:
        make_normal(id, profile, settings);
        break;
    case TOLERIZE:
        return_to(profile, STATE_TRAINING, false);
        profile->anomalies = 0;
        break;
    case SENSITIZE:
        if (profile->was_normal) {
            rewrite_sets(id, TRAIN_FROM_TEST);
            note_modification(id, profile);
        }
        return;
    case RESET:
        return_to(profile, STATE_TRAINING, false);
        profile->anomalies = profile->was_normal = 0;
        profile->episodes = profile->surprise_count = 0;
        profile->learned_at = 0;
        clear(&profile->learned_from);
        clear(&profile->surprises);
        rewrite_sets(id, EMPTY_BOTH);
        break;
    case TRUST:
        if (is_detecting(profile->state))
            return_to(profile, STATE_PROBATION, true);
        break;
    }
    touch(id);
    profile->pardoned_at = bpf_ktime_get_ns();
}

/* The daemon sees from commands_done whether this took effect, and tries again if not. */
INLINE int run_command(char *registers, enum command command)
{
    u32 id = *(u64 *)(registers + AT_ARGUMENT_1);
    struct host *host = get_host();
    struct settings *settings = get_settings();
    struct profile *profile = profiles.lookup(&id);
    if (!host || !settings || !profile || bpf_get_current_pid_tgid() >> 32 != host->daemon)
        return 0;
    if (__sync_val_compare_and_swap(&profile->switching, 0, 1))
        return 0;
    carry_out(command, id, profile, settings);
    __sync_lock_test_and_set(&profile->switching, 0);
    host->commands_done++;
    return 0;
}

int on_normalize(void *registers)
{
    return run_command(registers, NORMALIZE);
}
int on_tolerize(void *registers)
{
    return run_command(registers, TOLERIZE);
}
int on_sensitize(void *registers)
{
    return run_command(registers, SENSITIZE);
}
int on_reset(void *registers)
{
    return run_command(registers, RESET);
}
int on_trust(void *registers)
{
    return run_command(registers, TRUST);
}
