BEGIN TRANSACTION;
CREATE TABLE entries (
    list TEXT NOT NULL CHECK (list IN ('allow', 'block')),
    address BLOB NOT NULL CHECK (length(address) IN (4, 16)),
    length INTEGER NOT NULL CHECK (length BETWEEN 0 AND 8 * length(address)),
    reason TEXT,
    automatic INTEGER NOT NULL,
    added REAL NOT NULL,
    expires REAL,
    PRIMARY KEY (list, address, length)
) WITHOUT ROWID;
INSERT INTO "entries" VALUES('allow',X'20010DB8000000000000000000000000',48,NULL,0,1700000000.0,NULL);
INSERT INTO "entries" VALUES('block',X'C6336407',32,'scanning',1,1700000000.0,1700000600.0);
CREATE INDEX by_expiry ON entries (expires) WHERE expires IS NOT NULL;
COMMIT;
PRAGMA user_version = 1;
