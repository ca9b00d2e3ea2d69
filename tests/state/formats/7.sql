PRAGMA application_id = 1179407180;
PRAGMA user_version = 7;
BEGIN TRANSACTION;
CREATE TABLE blocks (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        member TEXT NOT NULL,
        at REAL NOT NULL
    , records TEXT NOT NULL DEFAULT '[]');
INSERT INTO "blocks" VALUES(1,'person emily@outside.example',1.79819827485322213177e+09,'[]');
CREATE TABLE claims (
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        server TEXT NOT NULL,
        PRIMARY KEY (kind, name)
    ) WITHOUT ROWID;
INSERT INTO "claims" VALUES('tools','send','mail');
CREATE TABLE consent_records (
        consent INTEGER NOT NULL REFERENCES consents ON DELETE CASCADE,
        record INTEGER NOT NULL REFERENCES records,
        PRIMARY KEY (consent, record)
    ) WITHOUT ROWID;
INSERT INTO "consent_records" VALUES(1,1);
CREATE TABLE consents (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        session TEXT NOT NULL,
        owner TEXT,
        destination TEXT NOT NULL COLLATE NOCASE,
        purpose TEXT NOT NULL,
        status TEXT NOT NULL,
        asked REAL NOT NULL,
        expires REAL NOT NULL,
        answered_by TEXT NOT NULL DEFAULT '',
        owner_sees TEXT NOT NULL DEFAULT ''
    , links INTEGER NOT NULL DEFAULT 0, link_is_live INTEGER NOT NULL DEFAULT 0);
INSERT INTO "consents" VALUES(1,'default','mark@example.org','person emily@outside.example','She asked.','approved',1.79819827484536957744e+09,4.79819827484912300123e+09,'operator','',0,0);
CREATE TABLE conversations (
        id TEXT PRIMARY KEY,
        session TEXT NOT NULL,
        client TEXT NOT NULL,
        folder TEXT NOT NULL,
        named TEXT NOT NULL,
        continues TEXT NOT NULL,
        is_hooked INTEGER NOT NULL,
        seen REAL NOT NULL
    ) WITHOUT ROWID;
INSERT INTO "conversations" VALUES('		','default','','','','',0,1798724469.0);
INSERT INTO "conversations" VALUES('subagent','chat','codex','/project','','parent',1,1798198274.0);
CREATE TABLE deposits (
        session INTEGER NOT NULL REFERENCES sessions,
        server TEXT NOT NULL,
        store TEXT NOT NULL,
        upto INTEGER NOT NULL, host TEXT NOT NULL DEFAULT '',
        PRIMARY KEY (session, server, store)
    ) WITHOUT ROWID;
INSERT INTO "deposits" VALUES(1,'mail','mail.example:993',2,'');
CREATE TABLE folders (host TEXT NOT NULL, path TEXT NOT NULL, identity TEXT NOT NULL);
CREATE TABLE forms (sessions TEXT NOT NULL, call TEXT NOT NULL, at REAL NOT NULL);
CREATE TABLE holdings (
        store TEXT NOT NULL,
        record INTEGER NOT NULL REFERENCES records,
        host TEXT NOT NULL DEFAULT '',
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        UNIQUE (store, record, host)
    );
INSERT INTO "holdings" VALUES('/notes',1,'',1);
INSERT INTO "holdings" VALUES('mail.example:993',1,'',2);
INSERT INTO "holdings" VALUES('/notes',2,'',3);
INSERT INTO "holdings" VALUES('mail.example:993',2,'',4);
CREATE TABLE labels (
        id INTEGER PRIMARY KEY,
        spelling TEXT NOT NULL UNIQUE
    );
INSERT INTO "labels" VALUES(1,'["mark@example.org", ["domain family.example", "host 443 api.example"]]');
INSERT INTO "labels" VALUES(2,'[null, []]');
INSERT INTO "labels" VALUES(3,'[null, [], []]');
CREATE TABLE listings (
        server TEXT NOT NULL,
        digest TEXT NOT NULL,
        listing TEXT NOT NULL,
        at REAL NOT NULL,
        PRIMARY KEY (server, digest)
    );
CREATE TABLE log (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        at REAL NOT NULL,
        event TEXT NOT NULL,
        session TEXT NOT NULL,
        server TEXT NOT NULL,
        call TEXT NOT NULL,
        detail TEXT NOT NULL,
        hash BLOB NOT NULL
    );
INSERT INTO "log" VALUES(1,1.79819827487536096572e+09,'read','default','mail','read','{"records": ["r1"], "owners": ["mark@example.org"]}',X'88C89FD45B76F73A55861CD89F733815FF1DEF47A630A36A374E467552A66698');
INSERT INTO "log" VALUES(2,1.79819827487562274937e+09,'block','default','mail','send','{"rule": "declassifier", "audience": ["emily@outside.example"], "records": ["r1"]}',X'AC17241C8EEF37E66BDFC6D41F25006C4FEBFC5824B322AB3E1451DBAE671822');
CREATE TABLE manners (
    manner INTEGER NOT NULL,
    sent INTEGER NOT NULL REFERENCES sent ON DELETE CASCADE,
    PRIMARY KEY (manner, sent)
) WITHOUT ROWID;
INSERT INTO "manners" VALUES(7,1);
CREATE TABLE matches (
        decision INTEGER NOT NULL,
        record INTEGER NOT NULL REFERENCES records ON DELETE CASCADE,
        start INTEGER NOT NULL,
        stop INTEGER NOT NULL,
        shared INTEGER NOT NULL,
        PRIMARY KEY (decision, record, start)
    ) WITHOUT ROWID;
INSERT INTO "matches" VALUES(2,1,2,15,1);
CREATE TABLE mentions (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        record INTEGER NOT NULL REFERENCES records,
        PRIMARY KEY (session, record)
    ) WITHOUT ROWID;
CREATE TABLE model_lines (digest TEXT NOT NULL UNIQUE, is_swayed INTEGER NOT NULL);
CREATE TABLE peoples_tokens (
        digest BLOB PRIMARY KEY,
        holder TEXT NOT NULL,
        approves INTEGER NOT NULL,
        speaks INTEGER NOT NULL,
        expires REAL NOT NULL
    ) WITHOUT ROWID;
CREATE TABLE pinned_servers (name TEXT PRIMARY KEY) WITHOUT ROWID;
INSERT INTO "pinned_servers" VALUES('mail');
CREATE TABLE pins (
        server TEXT NOT NULL REFERENCES pinned_servers,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        definition TEXT NOT NULL,
        PRIMARY KEY (server, kind, name)
    );
INSERT INTO "pins" VALUES('mail','tools','send','{"name": "send"}');
CREATE TABLE question_records (
        question INTEGER NOT NULL REFERENCES questions ON DELETE CASCADE,
        record INTEGER NOT NULL REFERENCES records,
        -- In the columns' order, or some versions of SQLite take each row for damage.
        PRIMARY KEY (question, record)
    ) WITHOUT ROWID;
CREATE TABLE question_sessions (
        question INTEGER NOT NULL REFERENCES questions ON DELETE CASCADE,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        PRIMARY KEY (question, session)
    ) WITHOUT ROWID;
CREATE TABLE questions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        policy TEXT NOT NULL,
        expires REAL NOT NULL,
        progress TEXT NOT NULL,
        body TEXT NOT NULL
    );
CREATE TABLE records (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        digest BLOB NOT NULL UNIQUE,
        label INTEGER NOT NULL REFERENCES labels,
        origin TEXT NOT NULL,
        last_read REAL NOT NULL,
        readable INTEGER NOT NULL,
        text TEXT NOT NULL
    , source TEXT NOT NULL DEFAULT '', echoes BLOB NOT NULL DEFAULT x'');
INSERT INTO "records" VALUES(1,X'A83B153EB9CD545809FE826388AF40A28F6A8F4A3251A61528CB7DDD1F712048',1,'mail.read',1.79819827474364185332e+09,1,'A private thing.','A subject',X'');
INSERT INTO "records" VALUES(2,X'7FD26DC446603C3CCD5096797DD56F1FB56241C187005C225D0E3C112F3D19C3',2,'files.read',1.7981982747493462562e+09,0,'sha256:00','',X'');
INSERT INTO "records" VALUES(3,X'E34AA5AC5C8F77147E6D8C50F7664BA19DA27F367E93B7CB570F1300872E2A5A',2,'files.read',1.79872446993099093437e+09,1,X'FF789C7354C8C9CF4B5728C9C8CC4BD753701CE50D421E0081FD89EF','',X'');
INSERT INTO "records" VALUES(4,X'C7ED81D29988B2C873A44F7BAB8C57D8E38F079C3C8C13D42D49E2FD167F6498',3,'files.read',1.79873921276758146287e+09,1,'A note.','',X'382062797465732E');
CREATE TABLE riders (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        record INTEGER NOT NULL REFERENCES records,
        PRIMARY KEY (session, record)
    ) WITHOUT ROWID;
CREATE TABLE sent (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        at REAL NOT NULL,
        size INTEGER NOT NULL,
        texts TEXT NOT NULL
    );
INSERT INTO "sent" VALUES(1,1.7981982748530554771e+09,17,'["body", "Hello"]');
CREATE TABLE sent_to (
        member TEXT NOT NULL COLLATE NOCASE,
        sent INTEGER NOT NULL REFERENCES sent ON DELETE CASCADE,
        PRIMARY KEY (member, sent)
    ) WITHOUT ROWID;
INSERT INTO "sent_to" VALUES('person emily@outside.example',1);
CREATE TABLE sessions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT UNIQUE,
        made REAL NOT NULL DEFAULT (strftime('%s', 'now'))
    , used REAL NOT NULL DEFAULT 0, host TEXT NOT NULL DEFAULT '');
INSERT INTO "sessions" VALUES(1,'default',1798198274.0,1798198274.0,'');
INSERT INTO "sessions" VALUES(2,'chat',1798724469.0,1.79872446993755650515e+09,'');
CREATE TABLE settings (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
INSERT INTO "settings" VALUES('slack',392);
CREATE TABLE singled_out (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        record INTEGER NOT NULL REFERENCES records ON DELETE CASCADE,
        outsiders TEXT NOT NULL,
        at REAL NOT NULL
    );
CREATE TABLE taint (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        position INTEGER NOT NULL,
        record INTEGER NOT NULL REFERENCES records,
        PRIMARY KEY (session, position)
    ) WITHOUT ROWID;
INSERT INTO "taint" VALUES(1,0,1);
INSERT INTO "taint" VALUES(1,1,2);
INSERT INTO "taint" VALUES(2,0,3);
CREATE TABLE tokens (
        digest BLOB PRIMARY KEY,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        issued REAL NOT NULL
    , lease INTEGER NOT NULL DEFAULT 0, roams INTEGER NOT NULL DEFAULT 0, is_named INTEGER NOT NULL DEFAULT 1, speaks INTEGER NOT NULL DEFAULT 0, host TEXT NOT NULL DEFAULT '') WITHOUT ROWID;
INSERT INTO "tokens" VALUES(X'D3138778F4F090783171A29142F6A6E4E09BC51B23F67E89E05230A4D016CAE2',1,1.79819827473738598827e+09,0,0,1,0,'');
CREATE TABLE told (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        server TEXT NOT NULL,
        at REAL NOT NULL,
        texts TEXT NOT NULL
    );
CREATE TABLE traces (
    digest BLOB NOT NULL,
    trace TEXT NOT NULL,
    sent INTEGER NOT NULL REFERENCES sent ON DELETE CASCADE,
    PRIMARY KEY (digest, trace)
) WITHOUT ROWID;
INSERT INTO "traces" VALUES(X'A83B153EB9CD545809FE826388AF40A28F6A8F4A3251A61528CB7DDD1F712048','span:0:1:8',1);
CREATE TABLE words (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        at REAL NOT NULL,
        is_typed INTEGER NOT NULL,
        text TEXT NOT NULL
    );
INSERT INTO "words" VALUES(1,1.79873921276660418515e+09,1,'Mail Emily.');
INSERT INTO "words" VALUES(1,1.79873921276725125314e+09,0,'DE89370400440532013000');
CREATE INDEX blocks_by_session ON blocks (session, at);
CREATE INDEX taint_by_record ON taint (record);
CREATE INDEX mentions_by_record ON mentions (record);
CREATE INDEX consents_by_record ON consent_records (record);
CREATE INDEX records_by_label ON records (label);
CREATE INDEX sent_to_by_call ON sent_to (sent);
CREATE INDEX riders_by_record ON riders (record);
CREATE INDEX live_links ON consents (id) WHERE link_is_live;
CREATE INDEX matches_by_record ON matches (record);
CREATE INDEX traces_by_call ON traces (sent);
CREATE INDEX manners_by_call ON manners (sent);
CREATE INDEX records_to_pack ON records (last_read)
    WHERE typeof(text) = 'text' AND readable AND length(CAST(text AS BLOB)) >= 256;
CREATE INDEX conversations_by_time ON conversations (seen);
CREATE INDEX words_by_session ON words (session, is_typed, at);
CREATE INDEX holdings_by_record ON holdings (record);
CREATE INDEX told_by_session ON told (session);
CREATE INDEX questions_by_record ON question_records (record);
CREATE INDEX singled_out_by_record ON singled_out (record);
CREATE INDEX singled_out_by_time ON singled_out (at);
CREATE INDEX sent_to_by_member ON sent_to (lower(member), sent);
CREATE INDEX consents_by_destination ON consents (lower(destination), expires);
CREATE VIEW log_issued AS SELECT seq AS number FROM sqlite_sequence WHERE name = 'log';
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('sessions',2);
INSERT INTO "sqlite_sequence" VALUES('records',4);
INSERT INTO "sqlite_sequence" VALUES('consents',1);
INSERT INTO "sqlite_sequence" VALUES('sent',1);
INSERT INTO "sqlite_sequence" VALUES('log',2);
INSERT INTO "sqlite_sequence" VALUES('holdings',4);
COMMIT;
