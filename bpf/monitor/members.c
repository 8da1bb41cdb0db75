/* The maps that the monitor shares with footprints, and the rules that depend on them. */

#include "monitor/members.h"
#include "common/compiler.c"
#include "common/kernel.c"

#define ANYONE (~0ULL)

/* As with threads, the hash is only for a process whose slot is taken. */
BPF_ARRAY(member_slots, struct member, MEMBER_SLOTS);
BPF_F_TABLE("hash", u32, struct member, more_members, MAX_MEMBERS, BPF_F_NO_PREALLOC);
BPF_F_TABLE("hash", struct condition_key, u64, conditions, 2 * (MAX_SERVICES + MAX_RULE_USERS),
            BPF_F_NO_PREALLOC);
BPF_PROG_ARRAY(access_stages, ACCESS_STAGES);

INLINE struct member *member_slot(u32 tgid)
{
    int slot = tgid % MEMBER_SLOTS;
    return member_slots.lookup(&slot);
}

INLINE struct member *find_member(u32 tgid)
{
    struct member *member = member_slot(tgid);
    if (unlikely(!member || !tgid || member->owner != tgid))
        return more_members.lookup(&tgid);
    return member;
}

INLINE struct member *current_member(void)
{
    return find_member(*(u32 *)((char *)bpf_get_current_task_btf() + AT_TASK_TGID));
}

INLINE u64 rules_under(u64 kind, u64 id)
{
    struct condition_key key = {kind, id};
    u64 *rules = conditions.lookup(&key);
    return rules ? *rules : 0;
}

/* The rules that the current thread fails by its user, its service or its container. */
INLINE u64 unmet_rules(void)
{
    u64 by_user = rules_under(CONDITION_USER, ANYONE);
    u64 by_service = rules_under(CONDITION_SERVICE, ANYONE);
    struct member *member = by_service ? current_member() : NULL;
    if (by_user)
        by_user &= ~rules_under(CONDITION_USER, (u32)bpf_get_current_uid_gid());
    if (member)
        by_service &= ~rules_under(CONDITION_SERVICE, member->service);
    return by_user | by_service;
}
