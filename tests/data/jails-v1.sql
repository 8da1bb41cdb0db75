PRAGMA user_version = 1;
CREATE TABLE bans (
    key BLOB NOT NULL CHECK (length(key) = 17),
    jail TEXT NOT NULL,
    failures INTEGER NOT NULL,
    lines BLOB NOT NULL,
    added REAL NOT NULL,
    expires REAL NOT NULL,
    times INTEGER NOT NULL,
    UNIQUE (key, jail)
);
CREATE INDEX by_expiry ON bans (expires);
CREATE TABLE checkpoints (jail TEXT PRIMARY KEY, positions TEXT NOT NULL, tallies BLOB NOT NULL);
INSERT INTO bans VALUES (x'00000000000000000000ffffcb00710780', 'sshd', 5, x'626164203230332e302e3131332e370a', 1799999000, 1800000600, 3);
INSERT INTO bans VALUES (x'20010db800000000000000000000000040', 'sshd', 5, x'', 1799999900, 9e999, 1);
INSERT INTO checkpoints VALUES ('sshd',
    '{"files": [{"path": "/var/log/auth.log", "inode": 77, "offset": 4096, "mark": "0123456789abcdef"}], "cursor": null, "time": 1799999950000}',
    x'00000000000000000000ffffcb007107800200a0655b18a301');
