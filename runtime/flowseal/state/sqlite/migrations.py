"""The state's format. Entry N takes a database from version N to N + 1; none is ever edited."""

import sqlite3
from collections.abc import Sequence

from flowseal.flow import Label, Person
from flowseal.flow.stores import share_data
from flowseal.state.spelling import read_label, record_digest, spell_label

# In the file's header, so that some other program's database is never taken for ours.
APPLICATION_ID = int.from_bytes(b"FLSL")

MIGRATIONS: tuple[str, ...] = (
    """
    CREATE TABLE labels (
        id INTEGER PRIMARY KEY,
        spelling TEXT NOT NULL UNIQUE
    );

    -- AUTOINCREMENT, here and below, keeps an id in the log from ever naming something else.
    CREATE TABLE records (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        digest BLOB NOT NULL UNIQUE,
        label INTEGER NOT NULL REFERENCES labels,
        origin TEXT NOT NULL,
        created REAL NOT NULL,
        readable INTEGER NOT NULL,
        text TEXT NOT NULL
    );

    -- A reset session loses its name, and is deleted once no deposit refers to it.
    CREATE TABLE sessions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT UNIQUE,
        made REAL NOT NULL DEFAULT (strftime('%s', 'now'))
    );

    CREATE TABLE tokens (
        digest BLOB PRIMARY KEY,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        issued REAL NOT NULL
    ) WITHOUT ROWID;

    CREATE TABLE taint (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        position INTEGER NOT NULL,
        record INTEGER NOT NULL REFERENCES records,
        PRIMARY KEY (session, position)
    ) WITHOUT ROWID;

    CREATE TABLE holdings (
        store TEXT NOT NULL,
        record INTEGER NOT NULL REFERENCES records,
        PRIMARY KEY (store, record)
    ) WITHOUT ROWID;

    -- Arguments not yet cleared: the store holds the session's first `upto` records.
    CREATE TABLE deposits (
        session INTEGER NOT NULL REFERENCES sessions,
        server TEXT NOT NULL,
        store TEXT NOT NULL,
        upto INTEGER NOT NULL,
        PRIMARY KEY (session, server, store)
    ) WITHOUT ROWID;

    -- Some sandbox could read `source` and write `target`.
    CREATE TABLE feeds (
        source TEXT NOT NULL,
        target TEXT NOT NULL,
        PRIMARY KEY (source, target)
    ) WITHOUT ROWID;

    CREATE TABLE blocks (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        member TEXT NOT NULL,
        at REAL NOT NULL
    );
    CREATE INDEX blocks_by_session ON blocks (session, at);

    CREATE TABLE sent (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        at REAL NOT NULL,
        size INTEGER NOT NULL,
        texts TEXT NOT NULL
    );

    CREATE TABLE sent_to (
        member TEXT NOT NULL COLLATE NOCASE,
        sent INTEGER NOT NULL REFERENCES sent ON DELETE CASCADE,
        PRIMARY KEY (member, sent)
    ) WITHOUT ROWID;

    -- A server's first definitions are pinned as they come, so its row here ends that grace.
    CREATE TABLE pinned_servers (name TEXT PRIMARY KEY) WITHOUT ROWID;

    CREATE TABLE pins (
        server TEXT NOT NULL REFERENCES pinned_servers,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        definition TEXT NOT NULL,
        PRIMARY KEY (server, kind, name)
    );

    -- The server that has answered to each shown name.
    CREATE TABLE claims (
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        server TEXT NOT NULL,
        PRIMARY KEY (kind, name)
    ) WITHOUT ROWID;

    -- One owner's answer about some records and one destination. A NULL owner is the user.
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
    );
    CREATE INDEX consents_by_destination ON consents (destination, expires);

    CREATE TABLE consent_records (
        consent INTEGER NOT NULL REFERENCES consents ON DELETE CASCADE,
        record INTEGER NOT NULL REFERENCES records,
        PRIMARY KEY (consent, record)
    ) WITHOUT ROWID;

    -- Records that a block named to a session which does not hold them, so it may ask for consent.
    CREATE TABLE mentions (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        record INTEGER NOT NULL REFERENCES records,
        PRIMARY KEY (session, record)
    ) WITHOUT ROWID;

    CREATE TABLE settings (name TEXT PRIMARY KEY, value) WITHOUT ROWID;

    -- Deleting a record or a call checks these.
    CREATE INDEX taint_by_record ON taint (record);
    CREATE INDEX holdings_by_record ON holdings (record);
    CREATE INDEX mentions_by_record ON mentions (record);
    CREATE INDEX consents_by_record ON consent_records (record);
    CREATE INDEX records_by_label ON records (label);
    CREATE INDEX sent_to_by_call ON sent_to (sent);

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
    """,
    """
    -- An account id belongs to the server that returned it, whose name starts the record's origin.
    CREATE TEMP TABLE respelled AS SELECT * FROM (
        SELECT records.id AS record, spelling AS before, in_realm(spelling, coalesce(
            (SELECT max(name) FROM pinned_servers WHERE instr(origin || '.', name || '.') = 1),
            substr(origin, 1, instr(origin || '.', '.') - 1)
        )) AS after FROM records JOIN labels ON labels.id = label
    ) WHERE after != before;
    CREATE INDEX temp.respelled_by_record ON respelled (record);
    INSERT OR IGNORE INTO labels (spelling) SELECT after FROM respelled;
    UPDATE records SET (label, digest) = (
        SELECT labels.id, CASE text WHEN '' THEN digest ELSE
            record_digest(CAST(after AS BLOB), readable, CAST(text AS BLOB)) END
        FROM respelled JOIN labels ON spelling = after WHERE record = records.id
    ) WHERE id IN (SELECT record FROM respelled);
    DROP TABLE respelled;

    -- What could have been copied is now held outright.
    WITH RECURSIVE held (store, record) AS (
        SELECT store, record FROM holdings
        UNION SELECT store, record FROM deposits JOIN taint USING (session) WHERE position < upto
        UNION SELECT target, record FROM held JOIN feeds ON share_data(store, source)
    ) INSERT OR IGNORE INTO holdings SELECT * FROM held;
    DROP TABLE feeds;

    ALTER TABLE records RENAME COLUMN created TO last_read;

    ALTER TABLE blocks ADD COLUMN records TEXT NOT NULL DEFAULT '[]';

    -- What the stores held when a block named their records. It comes with those records' text.
    CREATE TABLE riders (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        record INTEGER NOT NULL REFERENCES records,
        PRIMARY KEY (session, record)
    ) WITHOUT ROWID;
    CREATE INDEX riders_by_record ON riders (record);
    INSERT INTO riders SELECT *
    FROM (SELECT DISTINCT session FROM mentions), (SELECT DISTINCT record FROM holdings);

    -- How many links the owner has been mailed, and whether no tool can have read the last.
    ALTER TABLE consents ADD COLUMN links INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE consents ADD COLUMN link_is_live INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX live_links ON consents (id) WHERE link_is_live;
    UPDATE consents SET links = 1 WHERE owner_sees != '';

    -- Unless 0, the token lasts only while its client holds this lease.
    ALTER TABLE tokens ADD COLUMN lease INTEGER NOT NULL DEFAULT 0;
    """,
    """
    -- A path, URL or subject. It is erased with the text.
    ALTER TABLE records ADD COLUMN source TEXT NOT NULL DEFAULT '';

    -- The characters of a record that a block in the log matched. Unless `shared` with the call,
    -- they are only its nearest sentence.
    CREATE TABLE matches (
        decision INTEGER NOT NULL,
        record INTEGER NOT NULL REFERENCES records ON DELETE CASCADE,
        start INTEGER NOT NULL,
        stop INTEGER NOT NULL,
        shared INTEGER NOT NULL,
        PRIMARY KEY (decision, record, start)
    ) WITHOUT ROWID;
    CREATE INDEX matches_by_record ON matches (record);
    """,
    """
    -- The places in a record of which a call gave a little. By digest, since a record that no
    -- session holds is deleted, and has another id when it is read again.
    CREATE TABLE traces (
        digest BLOB NOT NULL,
        trace TEXT NOT NULL,
        sent INTEGER NOT NULL REFERENCES sent ON DELETE CASCADE,
        PRIMARY KEY (digest, trace)
    ) WITHOUT ROWID;
    CREATE INDEX traces_by_call ON traces (sent);

    CREATE TABLE manners (
        manner INTEGER NOT NULL,
        sent INTEGER NOT NULL REFERENCES sent ON DELETE CASCADE,
        PRIMARY KEY (manner, sent)
    ) WITHOUT ROWID;
    CREATE INDEX manners_by_call ON manners (sent);
    """,
    """
    ALTER TABLE tokens ADD COLUMN roams INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE tokens ADD COLUMN is_named INTEGER NOT NULL DEFAULT 1;

    ALTER TABLE sessions ADD COLUMN used REAL NOT NULL DEFAULT 0;
    UPDATE sessions SET used = made;

    -- A record's text is a blob once it is compressed.
    CREATE INDEX records_to_pack ON records (last_read)
    WHERE typeof(text) = 'text' AND readable AND length(CAST(text AS BLOB)) >= 256;

    -- A client's id for a conversation or a subagent, and the name of its session.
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
    CREATE INDEX conversations_by_time ON conversations (seen);
    -- All earlier conversations were in `default`.
    INSERT INTO conversations SELECT char(9, 9), name, '', '', '', '', 0, strftime('%s', 'now')
    FROM sessions WHERE name = 'default';

    -- What a server last offered, as JSON, so that it is listed without being started.
    CREATE TABLE listings (server TEXT PRIMARY KEY, digest TEXT NOT NULL, listing TEXT NOT NULL);
    """,
    """
    -- Digests of the words that a record may only repeat from the calls that returned it.
    ALTER TABLE records ADD COLUMN echoes BLOB NOT NULL DEFAULT x'';

    -- What the user typed, or else a value that the user allowed to steer the session's calls.
    CREATE TABLE words (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        at REAL NOT NULL,
        is_typed INTEGER NOT NULL,
        text TEXT NOT NULL
    );
    CREATE INDEX words_by_session ON words (session, is_typed, at);

    -- Digests of the lines that a model gave a tool, and that may come back as a prompt.
    CREATE TABLE model_lines (digest TEXT NOT NULL UNIQUE, is_swayed INTEGER NOT NULL);

    -- Whether its holder is believed about what the user has typed.
    ALTER TABLE tokens ADD COLUMN speaks INTEGER NOT NULL DEFAULT 0;
    """,
    """
    -- A `host` is one broker's state folder. It is empty where no other shares the database, and
    -- for what belongs to no host: a custodian's holdings, a named session, a token with no lease.
    ALTER TABLE sessions ADD COLUMN host TEXT NOT NULL DEFAULT '';
    ALTER TABLE tokens ADD COLUMN host TEXT NOT NULL DEFAULT '';
    ALTER TABLE deposits ADD COLUMN host TEXT NOT NULL DEFAULT '';

    ALTER TABLE holdings RENAME TO hostless;
    CREATE TABLE holdings (
        store TEXT NOT NULL,
        record INTEGER NOT NULL REFERENCES records,
        host TEXT NOT NULL DEFAULT '',
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        UNIQUE (store, record, host)
    );
    INSERT INTO holdings (store, record) SELECT * FROM hostless;
    DROP TABLE hostless;
    CREATE INDEX holdings_by_record ON holdings (record);

    -- Hosts at which a path has had the same identity see the same files there.
    CREATE TABLE folders (host TEXT NOT NULL, path TEXT NOT NULL, identity TEXT NOT NULL);

    -- The latest arguments that a session gave a server's stores, for other brokers to add up.
    CREATE TABLE told (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        server TEXT NOT NULL,
        at REAL NOT NULL,
        texts TEXT NOT NULL
    );
    CREATE INDEX told_by_session ON told (session);

    CREATE TABLE peoples_tokens (
        digest BLOB PRIMARY KEY,
        holder TEXT NOT NULL,
        approves INTEGER NOT NULL,
        speaks INTEGER NOT NULL,
        expires REAL NOT NULL
    ) WITHOUT ROWID;

    -- `body` and `progress` are JSON. An id is never used again, since brokers keep copies by it.
    CREATE TABLE questions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        policy TEXT NOT NULL,
        expires REAL NOT NULL,
        progress TEXT NOT NULL,
        body TEXT NOT NULL
    );
    CREATE TABLE question_sessions (
        question INTEGER NOT NULL REFERENCES questions ON DELETE CASCADE,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        PRIMARY KEY (question, session)
    ) WITHOUT ROWID;
    CREATE TABLE question_records (
        question INTEGER NOT NULL REFERENCES questions ON DELETE CASCADE,
        record INTEGER NOT NULL REFERENCES records,
        -- In the columns' order, or some versions of SQLite take each row for damage.
        PRIMARY KEY (question, record)
    ) WITHOUT ROWID;
    CREATE INDEX questions_by_record ON question_records (record);
    CREATE TABLE forms (sessions TEXT NOT NULL, call TEXT NOT NULL, at REAL NOT NULL);
    CREATE TABLE singled_out (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        record INTEGER NOT NULL REFERENCES records ON DELETE CASCADE,
        outsiders TEXT NOT NULL,
        at REAL NOT NULL
    );
    CREATE INDEX singled_out_by_record ON singled_out (record);
    CREATE INDEX singled_out_by_time ON singled_out (at);

    -- Each host has a digest of its own for a server, and so a listing of its own.
    ALTER TABLE listings RENAME TO single_listings;
    CREATE TABLE listings (
        server TEXT NOT NULL,
        digest TEXT NOT NULL,
        listing TEXT NOT NULL,
        at REAL NOT NULL,
        PRIMARY KEY (server, digest)
    );
    INSERT INTO listings SELECT *, 0 FROM single_listings;
    DROP TABLE single_listings;

    CREATE INDEX sent_to_by_member ON sent_to (lower(member), sent);
    DROP INDEX consents_by_destination;
    CREATE INDEX consents_by_destination ON consents (lower(destination), expires);
    CREATE VIEW log_issued AS SELECT seq AS number FROM sqlite_sequence WHERE name = 'log';
    """,
)

FORMAT_VERSION = len(MIGRATIONS)


def upgrade(connection: sqlite3.Connection, version: int, migrations: Sequence[str]) -> None:
    """Takes a database from this version to the last, all or nothing."""
    connection.create_function("in_realm", 2, _in_realm)
    connection.create_function("share_data", 2, share_data)
    connection.create_function("record_digest", 3, record_digest)
    stamp = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {len(migrations)}"
    connection.executescript(f"BEGIN; {';'.join(migrations[version:])}; {stamp}; COMMIT")


def _in_realm(spelling: str, realm: str) -> str:
    """A name with "|" is the stand-in for a place's viewers, and names its server already."""
    label = read_label(spelling)
    readers = (
        one.on(realm) if isinstance(one, Person) and "|" not in one.name else one
        for one in label.readers
    )
    return spell_label(Label(label.owner and label.owner.on(realm), frozenset(readers)))
