/* The maps of flood detection. None grows. They have one entry each while it is off. */

BPF_ARRAY(flood_state, struct flood_state, 1);
BPF_F_TABLE("hash", struct flood_address, u32, victims, VICTIMS, 0);
BPF_ARRAY(lanes, struct lane, LANES);
BPF_PERCPU_ARRAY(lane_counts, struct lane_count, LANES);
BPF_ARRAY(expectations, struct expectation, LANES);

BPF_PERCPU_ARRAY(source_counts, struct source_count, SOURCE_SLOTS);
BPF_F_TABLE("hash", struct flood_address, struct offender, offenders, MAX_OFFENDERS, 0);
BPF_LPM_TRIE(spared, struct spared_key, u8, 65536);

BPF_ARRAY(greetings, struct bucket, HANDSHAKE_BUCKETS); /* our SYN-ACKs */
BPF_ARRAY(proven, struct bucket, HANDSHAKE_BUCKETS);    /* sources that really are there */
BPF_ARRAY(first_syns, struct first_syns, FIRST_SYN_BUCKETS);

/* Made anew for each rule set. */
BPF_CPUMAP(spread_cpus, 1);
BPF_PERCPU_ARRAY(spread_turns, u64, 1);
