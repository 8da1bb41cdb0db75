/* The maps of flood detection. None grows. They have one entry each while it is off. */

#include "firewall/firewall.h"
#include "floods/floods.h"

BPF_ARRAY(flood_state, struct flood_state, 1);
BPF_F_TABLE("hash", struct flood_address, u32, victims, VICTIMS, 0);
BPF_ARRAY(meters, struct meter, METERS);
BPF_PERCPU_ARRAY(meter_counts, struct meter_count, METERS);
BPF_ARRAY(expectations, struct expectation, METERS);

BPF_PERCPU_ARRAY(source_counts, struct source_count, SOURCE_SLOTS);
BPF_F_TABLE("hash", struct flood_address, struct offender, offenders, MAX_OFFENDERS, 0);
BPF_LPM_TRIE(spared, struct spared_key, u8, 65536);

BPF_ARRAY(sent_syn_acks, struct bucket, HANDSHAKE_BUCKETS);
BPF_ARRAY(proven, struct bucket, HANDSHAKE_BUCKETS); /* sources that really are there */
BPF_ARRAY(first_syns, struct first_syns, FIRST_SYN_BUCKETS);

/* Made anew for each rule set. */
BPF_CPUMAP(spread_cpus, 1);
BPF_PERCPU_ARRAY(spread_turns, u64, 1);
