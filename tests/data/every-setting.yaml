# Every key and every field, most with a value that is not the default.
profiles:
  enabled: true
  normal_wait: 3d
  min_stable_calls: 1_000
  anomaly_limit: never
  tolerize_limit: 20
  upgrade_probation: 1h30m
  high_score: 10
  ignore_calls: [futex, sched_yield]
  max_profiles: 100
  save_interval: forever
  log_new_sequences: yes
response:
  delay_factor: 0.5
  max_delay: 1500ms
  max_hold: 1m
  deny_exec_lfc: 12
  ban_peer: 1h
  max_peer_bans: 3
  dry_run: true
programs:
  - {exe: ["*python*", "*/pytest", "*.py"], mode: ignore}
  - {unit: shop, own_profiles: true}
  - {exe: /media/other, unit: [a.scope, b.slice], mode: report}
firewall:
  interfaces: [wan0]
  mode: generic
  policy: drop
  allow: 192.0.2.200
  allow_files: /media/allow.txt
  block: [203.0.113.0/25, "2001:db8:bad::/48"]
  block_files: [/media/block.txt]
  never_ban: [192.0.2.201-192.0.2.209]
  rules:
    - {action: drop, name: old, interface: wan0, src: [192.0.2.1, 192.0.2.4/30], dst: 10.77.0.1}
    - {action: limit, proto: tcp, sport: 1024-65535, dport: [22, 23], flags: syn, no_flags: [ack],
       rate: 5/minute, burst: 10}
    - {action: pass, proto: [icmp, icmpv6], icmp_type: [echo-request, 3]}
    - {action: pass, proto: [udp, 132]}
flood:
  enabled: true
  dry_run: false
  syn_limit: 201
  syn_ack_limit: 202
  ack_limit: never
  udp_limit: 204
  amplification_limit: 205
  ping_limit: 206
  icmp_limit: 207
  fragment_limit: 208
  other_limit: 209
  source_limit: 210
  gray_time_low: 11m
  gray_time_high: 12m
  block_time: 13m
  learning_time: 1s
  spread_over: [0]
  spread_by: 2_tuple
signatures:
  files: /media/a.rules
  scans: alert
  variables: {HOME_NET: [10.77.0.0/24, "fd77::/64"], $WEB_PORTS: 80}
  modules:
    - {sid: 9, file: /media/m.py, msg: Ours, dst: 10.77.0.1, proto: udp, dport: [9, 10-12],
       sha256: a13351f2ea246c3c4cb5e9b95f5bb0d2c1776ec3f37c4208b9d264b76e0eb8ec}
  workers: 2
  ban_time: forever
  dry_run: false
jails:
  ssh: {filter: sshd, file: /media/auth.log, maxretry: 2, findtime: 1h, bantime: forever,
        ignore: [], ports: [22, 80], protocol: tcp}
  app: {reports: true, maxretry: 1, bantime: forever, ipv6_prefix: 56, dry_run: false}
  web: {regex: ["^denied <ADDR> "], ignoreregex: health, datepattern: "%Y-%m-%d %H:%M:%S",
        timezone: UTC+0100, syslog: true, reports: web-lines, bantime_factor: 1.5,
        max_bantime: 7d, ignore: [10.0.0.0/8], dry_run: true}
  again: {bans: true, enabled: true}
  idle: {journal: [_SYSTEMD_UNIT=a.service], journal_dir: /media, filter: sshd, enabled: false}
fail2ban_dir: /media/fail2ban
fail2ban_dry_run: true
resolve_log_names: true
reports: {group: root}
log: {max_megabytes: 2, keep: 3, command_lines: true, forward: syslog}
metrics: {listen: "localhost:9435"}
