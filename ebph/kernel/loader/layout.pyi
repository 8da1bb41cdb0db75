# Written by `python -m tests.support.layout_stub` from the headers in bpf/. Do not edit it.
import ctypes

class _NoSuchField: ...

class _Struct(ctypes.Structure):
    def __getattr__(self, name: str) -> _NoSuchField: ...

class _Constants:
    def __getattr__(self, name: str) -> int: ...

const: _Constants

class struct:
    class access(_Struct):
        context: struct.context_event
        peer: struct.peer
        member: struct.member
        digest: int
        action: int
        flags: int
        protocol: int
        port: int
        address: ctypes.Array[ctypes.c_uint64]
        privilege: int
        size: int
        client_count: int
        clients: ctypes.Array[ctypes.c_uint64]
        given: ctypes.Array[ctypes.c_uint8]
        names: ctypes.Array[ctypes.c_uint8]

    class alias(_Struct):
        profile: int
        user: int
        seen: int
        stamp: struct.stamp

    class ban_key(_Struct):
        bits: int
        jail: int
        address: ctypes.Array[ctypes.c_uint8]

    class bucket(_Struct):
        ways: ctypes.Array[struct.sighting]

    class budget(_Struct):
        start: int
        used: int

    class burst(_Struct):
        began: int
        quiet_at: int
        ends_at: int
        position: int

    class call_meaning(_Struct):
        kind: int
        folder: int
        path: int
        second_folder: int
        second_path: int
        detail: int
        unused: ctypes.Array[ctypes.c_uint8]

    class call_total(_Struct):
        count: int
        returned: int
        nanoseconds: int

    class capture_count(_Struct):
        due: int
        skipped: int
        lost: int

    class capture_request(_Struct):
        interval: int
        interface: int
        snap_length: int

    class captured_frame(_Struct):
        time: int
        length: int
        interface: int
        outcome: int
        detail: int

    class command_slot(_Struct):
        started: int
        pid: int
        length: int
        line: ctypes.Array[ctypes.c_uint8]

    class condition_key(_Struct):
        kind: int
        id: int

    class context_event(_Struct):
        event: struct.event
        parents: ctypes.Array[struct.parent]
        command_line: ctypes.Array[ctypes.c_uint8]
        own: struct.standing
        of_parents: ctypes.Array[struct.standing]
        service: int
        origin: int
        service_started: int
        member_flags: int

    class copy_trailer(_Struct):
        time: int
        ticket: int

    class cpu_state(_Struct):
        address: int
        lost_calls: int
        lost_checks: int
        skips: ctypes.Array[struct.skip_count]
        claims: ctypes.Array[ctypes.c_uint64]
        stood_in: ctypes.Array[ctypes.c_uint64]

    class ebph_packet(_Struct):
        src: ctypes.Array[ctypes.c_uint8]
        dst: ctypes.Array[ctypes.c_uint8]
        size: int
        captured: int
        sport: int
        dport: int
        version: int
        proto: int
        ttl: int
        flags: int
        icmp_type: int
        is_later_fragment: int
        reserved: ctypes.Array[ctypes.c_uint8]
        payload: ctypes.Array[ctypes.c_uint8]

    class episode(_Struct):
        recent: int
        calls: int
        step: int
        peak: int

    class event(_Struct):
        type: int
        profile: int
        pid: int
        tid: int
        uid: int
        started_by: int
        after_upgrade: int
        dry_run: int
        subject_kind: int
        may_respond: int
        lfc: int
        score: int
        serial: int
        call: int
        missing: int
        filled: int
        payer_low: int
        window: ctypes.Array[ctypes.c_uint16]
        comm: ctypes.Array[ctypes.c_uint8]
        time: int
        cgroup: int
        skipped: int
        recent_anomalies: int
        delay: int
        refusal: int
        command_line_length: int
        changed_pid: int
        burst: int
        skipped_pairs: int
        payer_high: int
        request: int

    class expectation(_Struct):
        usual: int
        low: int
        high: int

    class filter_state(_Struct):
        zero: int
        kinds: int
        captured: int
        cache_salt: int
        cache_doublings: int
        clock: int
        route: int
        outcome: int
        rule: int

    class first_run(_Struct):
        path: ctypes.Array[ctypes.c_uint8]
        applet: ctypes.Array[ctypes.c_uint8]
        in_container: int
        loader: int

    class first_syns(_Struct):
        ways: ctypes.Array[ctypes.c_uint64]

    class flood_address(_Struct):
        high: int
        low: int

    class flood_state(_Struct):
        alarms: int
        strict_until: ctypes.Array[ctypes.c_uint64]

    class flow_slot(_Struct):
        sent: int
        released: int
        last_sent_at: int

    class footprint_settings(_Struct):
        seed: int
        epoch: int
        own_unit: int
        saving: int
        has_fentry: int
        enforcers: int
        lease_until: int
        calls: ctypes.Array[struct.call_meaning]

    class frame(_Struct):
        missing: ctypes.Array[ctypes.c_uint8]
        touched: int
        held: int
        source: int
        position: int
        lfc: int
        score: int
        uncounted: int
        dense: int
        burst: struct.burst
        peer: struct.peer
        charged_at: int
        peer_counts_after: int
        peer_is_inherited: int
        was_refused: int

    class guard(_Struct):
        dangers: ctypes.Array[ctypes.c_uint32]
        reload_times: ctypes.Array[ctypes.c_uint64]
        start_time: int
        starts_ended_at: int

    class hash_key(_Struct):
        words: ctypes.Array[ctypes.c_uint64]

    class head(_Struct):
        number: int
        size: int
        bytes: ctypes.Array[ctypes.c_uint8]

    class hold(_Struct):
        state: int
        since: int
        decided: int
        until: int
        profile: int
        source: int
        foreign: int
        ancestors: ctypes.Array[ctypes.c_uint32]

    class holdings(_Struct):
        entries: ctypes.Array[ctypes.c_uint64]

    class host(_Struct):
        daemon: int
        root: int
        user_namespace: int
        pid_namespace: int
        pid_level: int
        commands_done: int

    class library_key(_Struct):
        profile: int
        stamp: struct.stamp

    class listed(_Struct):
        until: int
        bits: int
        outcome: int

    class listed_key(_Struct):
        bits: int
        kind: int
        address: ctypes.Array[ctypes.c_uint8]

    class loading(_Struct):
        file: int
        starter: int
        is_relocated: int

    class match(_Struct):
        signature: int
        verdict: int
        headers: ctypes.Array[ctypes.c_uint8]

    class member(_Struct):
        owner: int
        service: int
        origin: int
        unit: int
        command: int
        started_at: int
        signalled_at: int
        unnumbered_socket: int
        flags: int
        session: int
        counted_at: int
        uncounted: ctypes.Array[ctypes.c_uint32]
        accepted_at: int

    class meter(_Struct):
        brief: struct.tally_window
        second: struct.tally_window
        dropping_until: int
        over_limit_until: int
        reported_until: int
        priority: int
        onset_rate: int
        retries: struct.budget
        copies: struct.budget
        sampled: int
        samples: ctypes.Array[struct.sample]

    class meter_count(_Struct):
        packets: int
        bytes: int
        dropped: int
        admitted: int
        refused: int

    class name(_Struct):
        root: int
        domain: int
        flags: int
        stamp: struct.stamp
        path: ctypes.Array[ctypes.c_uint8]

    class named_event(_Struct):
        event: struct.event
        name: struct.name

    class offender(_Struct):
        since: int
        until: int
        victim: int
        priority: int
        length: int

    class pairs(_Struct):
        epoch: int
        indexes_used: int
        index: ctypes.Array[ctypes.c_uint16]
        first: struct.tile

    class parent(_Struct):
        pid: int
        profile: int
        comm: ctypes.Array[ctypes.c_uint8]

    class pattern_row(_Struct):
        words: ctypes.Array[ctypes.c_uint64]

    class peer(_Struct):
        address: ctypes.Array[ctypes.c_uint64]
        port: int
        local_port: int
        unix_kind: int
        kind: int
        silent: int
        overtaken: int
        unread: int
        score: int
        sequence: int

    class peer_event(_Struct):
        event: struct.event
        peer: struct.peer

    class process_key(_Struct):
        pid: int
        started: int

    class profile(_Struct):
        state: int
        switching: int
        train_count: int
        last_mod_count: int
        anomalies: int
        runs: int
        modifications: int
        restarts: int
        normal_time: int
        last_run: int
        pardoned_at: int
        rules: int
        classified: int
        serves: int
        is_proxy: int
        quiet_since: int
        was_normal: int
        upgraded: int
        newest_bucket: int
        trickled: int
        scattered: ctypes.Array[struct.scatter_bucket]
        episodes: int
        surprise_count: int
        surprises: ctypes.Array[ctypes.c_uint64]
        learned_at: int
        learned_from: ctypes.Array[ctypes.c_uint16]

    class queue_state(_Struct):
        timeout: int
        fails_closed: int
        alive_until: int
        sent: int
        released: int
        unanswered: int
        slots: ctypes.Array[struct.flow_slot]

    class ring_share(_Struct):
        due: ctypes.Array[ctypes.c_uint64]
        lost: int

    class rule_count(_Struct):
        matched: int
        dropped: int

    class sample(_Struct):
        source: struct.flood_address
        destination: struct.flood_address
        time: int
        source_port: int
        destination_port: int

    class scatter_bucket(_Struct):
        start: int
        count: int

    class sender(_Struct):
        profile: int
        user: int

    class service(_Struct):
        counts: struct.service_counts
        written: ctypes.Array[ctypes.c_uint32]

    class service_counts(_Struct):
        accesses: ctypes.Array[ctypes.c_uint64]
        accepts: int
        lost: int

    class settings(_Struct):
        scope: int
        scope_id: int
        monitoring: int
        saving: int
        generation: int
        paused: int
        paused_at: int
        normal_wait: int
        upgrade_wait: int
        min_stable_calls: int
        anomaly_limit: int
        tolerize_limit: int
        log_new_sequences: int
        log_command_lines: int
        delay_unit: int
        max_delay: int
        max_hold: int
        deny_exec_lfc: int
        dry_run: int
        lease_until: int
        probing_refusal: int
        trace_clients: int
        any_exe_rules: int
        any_unit_rules: int
        report_rules: int
        ignore_rules: int
        has_units: int
        weighty: ctypes.Array[ctypes.c_uint8]
        subjects: ctypes.Array[ctypes.c_uint8]

    class sighting(_Struct):
        hash: int
        time: int

    class skip_count(_Struct):
        distance: int
        at_switch: int

    class socket_step(_Struct):
        time: int
        address: ctypes.Array[ctypes.c_uint64]
        number: int
        socket: int
        pid: int
        tid: int
        profile: int
        link: int
        child: int
        sequence: int
        head: int
        port: int
        local_port: int
        kind: int
        flags: int

    class source_count(_Struct):
        hash: int
        start: int
        packets: int

    class spared_key(_Struct):
        bits: int
        address: ctypes.Array[ctypes.c_uint8]

    class stamp(_Struct):
        inode: int
        size: int
        mtime: int
        generation: int
        filesystem: int

    class standing(_Struct):
        started: int
        request: int
        session: int
        role: int
        forked_for: int
        has_accepted: int
        leads_session: int
        has_own_root: int

    class step_count(_Struct):
        steps: int
        heads: int
        unused: ctypes.Array[ctypes.c_uint64]

    class stop(_Struct):
        sender: int
        time: int

    class subject_event(_Struct):
        event: struct.event
        bytes: ctypes.Array[ctypes.c_uint8]

    class tally_window(_Struct):
        start: int
        admitted: int
        refused: int

    class thread(_Struct):
        owner: int
        watched: int
        epoch: int
        pending: int
        batch: int
        set: int
        execs: int
        tracing: int
        call: int
        sighting: int
        gap: int
        window: struct.window
        profile: int
        pid: int
        tid: int
        generation: int
        modifications: int
        restarts: int
        mode: int
        was_disturbed: int
        role: int
        awaits: int
        refusing: int
        serial: int
        reported: int
        skipped: int
        skipped_lfc: int
        skipped_score: int
        skipped_pairs: int
        just_reported: int
        request: int
        parent_request: int
        forked_by: int
        has_accepted: int
        turned_at: int
        unread_call: int
        unread_path: int
        described_at: int
        signal_depth: int
        signal_top: int
        reporting_since: int
        grace_until: int
        unit_rules: int
        root: int
        episode: struct.episode
        frame: struct.frame
        suspended: ctypes.Array[struct.window]

    class tile(_Struct):
        cells: ctypes.Array[ctypes.c_uint8]

    class tile_key(_Struct):
        profile: int
        row: int
        column: int

    class unit(_Struct):
        rules: int
        domain: int

    class unit_name(_Struct):
        text: ctypes.Array[ctypes.c_uint8]

    class window(_Struct):
        calls: ctypes.Array[ctypes.c_uint16]
        filled: int
        interrupted: int
        stack_pointer: int

    class work(_Struct):
        wanted: ctypes.Array[ctypes.c_uint64]
        packet: struct.ebph_packet
        overrun: ctypes.Array[ctypes.c_uint8]
        values: ctypes.Array[ctypes.c_uint64]
        payload_offset: int
        outcome: int
        action: int
        vectors: ctypes.Array[ctypes.c_uint64]
        serial: int
        done: int
        last_signature: int
        modules: int
        bits: int
        place: int
        triggered_words: ctypes.Array[ctypes.c_uint64]
        triggered: ctypes.Array[ctypes.c_uint64]
        trail: ctypes.Array[ctypes.c_uint32]
        next_places: ctypes.Array[ctypes.c_uint16]
