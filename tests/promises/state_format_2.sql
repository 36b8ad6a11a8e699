BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'mj','format_1','2027-01-02 18:37:17.625227+00:00');
INSERT INTO "_sqlite_migrations" VALUES(2,'mj','format_2','2027-01-04 08:27:03.707502+00:00');
CREATE TABLE "children" (
   "id" TEXT PRIMARY KEY,
   "parent" TEXT
);
CREATE TABLE "history" (
   "id" INTEGER PRIMARY KEY,
   "at" TEXT,
   "command" TEXT,
   "git_commit" TEXT,
   "sessions" TEXT
);
INSERT INTO "history" VALUES(1,'2027-01-02T18:37:17+00:00','apply',NULL,'[{"ids": ["work", "old"], "profile": "work", "action": "create", "changes": [{"path": "AGENTS.md", "action": "create", "keys": []}, {"path": "config.toml", "action": "create", "keys": ["a", "b"]}, {"path": "skills/a/SKILL.md", "action": "create", "keys": []}], "environment": {}, "set_aside": []}]');
INSERT INTO "history" VALUES(2,'2027-01-02T18:37:18+00:00','apply',NULL,'[{"ids": ["old"], "profile": "work", "action": "retire", "changes": [], "environment": {}, "set_aside": []}]');
CREATE TABLE "meta" (
   "key" TEXT PRIMARY KEY,
   "value" TEXT
);
INSERT INTO "meta" VALUES('config_path','"/elsewhere/config.toml"');
CREATE TABLE quota_history (id integer primary key, identity text not null, profile_id text not null, harness text not null, sampled_at_epoch_seconds integer not null, body text not null check (json_valid(body))) strict;
INSERT INTO "quota_history" VALUES(1,'0123456789abcdef0123456789abcdef','old','codex',1799000000,'{"profile_id": "old", "harness": "codex", "windows": [], "extra": "API", "error": null, "refreshed_at_epoch_seconds": 1799000000}');
CREATE TABLE "records" (
   "id" TEXT PRIMARY KEY,
   "body" TEXT
);
INSERT INTO "records" VALUES('0be77463a1e5ace89131a741','{"AGENTS.md":"455cbf9cb323ad7cae563290945f727e","skills/a/SKILL.md":"2ff6ca8f591a6bacb2355e81c2164755"}');
INSERT INTO "records" VALUES('127227868984e939b3995c9c','{"keys":{"config.toml":{"[\"a\"]":"85d1e628f3b811eb2d1ddb5588465bb4","[\"b\"]":"85d1e628f3b811eb2d1ddb5588465bb4"}},"texts":{},"environment":{},"had_home":true}');
CREATE TABLE "sessions" (
   "id" TEXT,
   "kind" TEXT,
   "profile" TEXT,
   "target" TEXT,
   "declared" INTEGER,
   "status" TEXT,
   "records" TEXT,
   "settled" INTEGER,
   PRIMARY KEY ("id", "kind")
);
INSERT INTO "sessions" VALUES('work','codex','work','localhost',1,'active','[["0be77463a1e5ace89131a741", "127227868984e939b3995c9c"]]',1);
INSERT INTO "sessions" VALUES('old','codex','work','localhost',1,'retired','[["0be77463a1e5ace89131a741", "127227868984e939b3995c9c"]]',1);
CREATE UNIQUE INDEX "idx__sqlite_migrations_migration_set_name"
    ON "_sqlite_migrations" ("migration_set", "name");
CREATE INDEX "idx_quota_history_profile_id_sampled_at_epoch_seconds_id"
    ON "quota_history" ("profile_id", "sampled_at_epoch_seconds", "id");
COMMIT;
PRAGMA user_version = 2;
