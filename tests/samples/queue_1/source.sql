BEGIN TRANSACTION;
CREATE TABLE jobs (id integer PRIMARY KEY, note text);
INSERT INTO "jobs" VALUES(1,'a');
INSERT INTO "jobs" VALUES(2,'z');
INSERT INTO "jobs" VALUES(3,'c');
CREATE TABLE `streamer_changes_jobs_39fe7c2a` (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  format INTEGER NOT NULL DEFAULT 1,
  at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
  op TEXT NOT NULL,
  `old_id` `INTEGER`, `old_note` `TEXT`, `new_id` `INTEGER`, `new_note` `TEXT`);
INSERT INTO "streamer_changes_jobs_39fe7c2a" VALUES(1,1,'2027-01-04T12:24:43.420Z','h',NULL,NULL,NULL,NULL);
INSERT INTO "streamer_changes_jobs_39fe7c2a" VALUES(2,1,'2027-01-04T12:24:43.420Z','r',NULL,NULL,1,'a');
INSERT INTO "streamer_changes_jobs_39fe7c2a" VALUES(3,1,'2027-01-04T12:24:43.420Z','r',NULL,NULL,2,'b');
INSERT INTO "streamer_changes_jobs_39fe7c2a" VALUES(4,1,'2027-01-04T12:24:43.420Z','r',NULL,NULL,3,'c');
INSERT INTO "streamer_changes_jobs_39fe7c2a" VALUES(5,1,'2027-01-04T12:24:43.435Z','u',2,'b',2,'z');
CREATE TRIGGER `streamer_changes_jobs_39fe7c2a_before_insert` BEFORE INSERT ON `jobs` BEGIN
  INSERT INTO `streamer_changes_jobs_39fe7c2a` (op, `old_id`, `old_note`)
  SELECT '-', t.`id`, t.`note` FROM `jobs` AS t WHERE t.`id` = NEW.`id`;
END;
CREATE TRIGGER `streamer_changes_jobs_39fe7c2a_insert` AFTER INSERT ON `jobs` BEGIN
  INSERT INTO `streamer_changes_jobs_39fe7c2a` (op, `old_id`, `old_note`, `new_id`, `new_note`)
  SELECT CASE WHEN noted.id IS NULL THEN 'c' ELSE 'u' END, `old_id`, `old_note`, NEW.`id`, NEW.`note`
  FROM (SELECT 1) LEFT JOIN `streamer_changes_jobs_39fe7c2a` AS noted
  ON noted.id = (SELECT max(id) FROM `streamer_changes_jobs_39fe7c2a`) AND noted.op = '-' AND `old_id` = NEW.`id`;
END;
CREATE TRIGGER `streamer_changes_jobs_39fe7c2a_update` AFTER UPDATE ON `jobs` BEGIN
  INSERT INTO `streamer_changes_jobs_39fe7c2a` (op, `old_id`, `old_note`, `new_id`, `new_note`)
  VALUES ('u', OLD.`id`, OLD.`note`, NEW.`id`, NEW.`note`);
END;
CREATE TRIGGER `streamer_changes_jobs_39fe7c2a_delete` AFTER DELETE ON `jobs` BEGIN
  INSERT INTO `streamer_changes_jobs_39fe7c2a` (op, `old_id`, `old_note`)
  VALUES ('d', OLD.`id`, OLD.`note`);
END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('streamer_changes_jobs_39fe7c2a',5);
COMMIT;
