/* The packet filter's maps. */

#include "firewall/firewall.h"

/* Made anew for each rule set, in the size that it needs. */
BPF_F_TABLE("array", u32, u64, table, 1, BPF_F_MMAPABLE);
BPF_PERCPU_ARRAY(rule_counts, struct rule_count, 1);
BPF_ARRAY(rule_clocks, u64, 1);

/* Filled anew by each daemon. */
BPF_F_TABLE("array", u32, struct filter_state, state, 1, BPF_F_MMAPABLE);
BPF_F_TABLE("hash", struct listed_key, struct listed, hosts, MAX_LISTED, BPF_F_NO_PREALLOC);
BPF_LPM_TRIE(prefixes, struct listed_key, struct listed, MAX_LISTED);

/* ebph/kernel/network/bans.py makes these in their real size, once there is a jail. A ban's value
 * is its end, on the monotonic clock. */
BPF_F_TABLE("hash", struct ban_key, u64, bans, 1, BPF_F_NO_PREALLOC);
BPF_LPM_TRIE(wide_bans, struct ban_key, u64, 1);
BPF_TABLE("percpu_hash", u32, u64, ban_drops, 1);

/* Handed from one daemon to the next. */
BPF_PERCPU_ARRAY(outcomes, u64, FILTER_COUNTERS);
BPF_ARRAY(hash_key, struct hash_key, 1);
BPF_ARRAY(flows, struct bucket, FLOW_BUCKETS);
BPF_ARRAY(fragments, struct bucket, FRAGMENT_BUCKETS);
