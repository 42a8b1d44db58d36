BEGIN TRANSACTION;
CREATE TABLE held (id INTEGER);
CREATE TABLE items (id INTEGER PRIMARY KEY, n INTEGER, up INTEGER REFERENCES items);
INSERT INTO "items" VALUES(3,NULL,NULL);
CREATE TABLE streamer_exceptions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, applier TEXT NOT NULL, status TEXT NOT NULL, logged_at TEXT NOT NULL,
    stream TEXT NOT NULL, table_name TEXT NOT NULL, topic TEXT NOT NULL,
    topic_partition integer NOT NULL, topic_offset bigint NOT NULL, row_key TEXT NOT NULL,
    old_key TEXT NOT NULL, error_class TEXT NOT NULL, sql_state TEXT NOT NULL,
    message TEXT NOT NULL, detail TEXT NOT NULL, event_key BLOB, event BLOB);
INSERT INTO "streamer_exceptions" VALUES(1,'a','open','2027-01-04T13:19:41.877393+00:00','events/items','items','events',0,0,'[1]','','update_missing','02000','The update found no row with its key, [1].','{"source":{"connector":"streamer","table":"items"},"columns":["id","n"],"overwritten":[],"headers":[],"superseded_half":null}',X'7B226964223A20317D',X'7B226F70223A202275222C20226265666F7265223A206E756C6C2C20226166746572223A207B226964223A20312C20226E223A20317D2C2022736F75726365223A207B22636F6E6E6563746F72223A202273747265616D6572222C20227461626C65223A20226974656D73227D7D');
CREATE TABLE streamer_format (version integer PRIMARY KEY);
INSERT INTO "streamer_format" VALUES(1);
CREATE TABLE streamer_offsets (
    applier TEXT NOT NULL, topic TEXT NOT NULL, topic_partition integer NOT NULL,
    epoch bigint NOT NULL, next_offset bigint NOT NULL, progress TEXT NOT NULL,
    PRIMARY KEY (applier, topic, topic_partition));
INSERT INTO "streamer_offsets" VALUES('a','events',0,1,4,'{"format":1,"value":{"next_offset":4,"witnesses":[[0,"a069b292c3d76f65"],[1,"a32822ec38a1c134"],[2,"51f58bfb3aef51d5"],[3,"14e8cfceaa36bda2"]],"source":{"connector":"streamer","table":"items"},"holds":{"events/held":{"offset":2,"source":{"connector":"streamer","table":"held"}}}}}');
CREATE TABLE streamer_parked (
    id INTEGER PRIMARY KEY AUTOINCREMENT, applier TEXT NOT NULL, status TEXT NOT NULL, logged_at TEXT NOT NULL,
    stream TEXT NOT NULL, table_name TEXT NOT NULL, topic TEXT NOT NULL,
    topic_partition integer NOT NULL, topic_offset bigint NOT NULL, row_key TEXT NOT NULL,
    old_key TEXT NOT NULL, error_class TEXT NOT NULL, sql_state TEXT NOT NULL,
    message TEXT NOT NULL, detail TEXT NOT NULL, event_key BLOB, event BLOB);
INSERT INTO "streamer_parked" VALUES(1,'a','parked','2027-01-04T13:19:41.877393+00:00','events/items','items','events',0,1,'[2]','','data_error','23503','FOREIGN KEY constraint failed','{"source":{"connector":"streamer","table":"items"},"columns":["id","up"],"overwritten":[],"headers":[],"superseded_half":null}',X'7B226964223A20327D',X'7B226F70223A202263222C20226265666F7265223A206E756C6C2C20226166746572223A207B226964223A20322C20227570223A20397D2C2022736F75726365223A207B22636F6E6E6563746F72223A202273747265616D6572222C20227461626C65223A20226974656D73227D7D');
CREATE TABLE streamer_sources (table_name TEXT PRIMARY KEY, provenance TEXT NOT NULL);
INSERT INTO "streamer_sources" VALUES('items','{"format":1,"value":{"topic":"events","is_polled":true,"schema":{"engine":"json","database":"","namespace":null,"table":"items","columns":[],"key":[]}}}');
INSERT INTO "streamer_sources" VALUES('held','{"format":1,"value":{"topic":"events","is_polled":true,"schema":{"engine":"json","database":"","namespace":null,"table":"held","columns":[],"key":[]}}}');
CREATE TABLE streamer_tables (
    applier TEXT NOT NULL, stream TEXT NOT NULL, table_name TEXT NOT NULL,
    conflicts bigint NOT NULL DEFAULT 0, data_errors bigint NOT NULL DEFAULT 0,
    table_errors bigint NOT NULL DEFAULT 0, halted TEXT, PRIMARY KEY (applier, stream));
INSERT INTO "streamer_tables" VALUES('a','events/held','held',0,0,4,'Table held has no primary key or unique index on id, so nothing was written. Add one, or set the table''s `key` to columns that have one.');
INSERT INTO "streamer_tables" VALUES('a','events/items','items',1,0,0,NULL);
CREATE INDEX streamer_exceptions_key ON streamer_exceptions (row_key, stream);
CREATE INDEX streamer_parked_key ON streamer_parked (row_key, stream);
CREATE INDEX streamer_exceptions_old_key ON streamer_exceptions (old_key, stream);
CREATE INDEX streamer_parked_old_key ON streamer_parked (old_key, stream);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('streamer_parked',1);
INSERT INTO "sqlite_sequence" VALUES('streamer_exceptions',1);
COMMIT;
