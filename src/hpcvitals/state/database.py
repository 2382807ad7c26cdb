"""The state's tables."""

import sqlite3

import msgspec
from msgspec.structs import astuple

from hpcvitals.results import Finding
from hpcvitals.state.memory import Facts, Memory, Record, Run, Time

FORMAT = 1
APPLICATION = int.from_bytes(b"hpcv")

SCHEMA = f"""
BEGIN IMMEDIATE;
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = {FORMAT};
CREATE TABLE findings (
    cluster TEXT, check_id TEXT, subject TEXT, finding TEXT NOT NULL,
    first_seen REAL NOT NULL, last_seen REAL NOT NULL, resolved_at REAL, runs INTEGER NOT NULL,
    returns INTEGER NOT NULL, told TEXT, told_at REAL, owed INTEGER NOT NULL,
    PRIMARY KEY (cluster, check_id, subject));
CREATE TABLE runs (
    cluster TEXT, at REAL, critical INTEGER NOT NULL, unknown INTEGER NOT NULL, warning INTEGER NOT NULL,
    PRIMARY KEY (cluster, at)) WITHOUT ROWID;
CREATE TABLE user_mails (user TEXT, check_id TEXT, sent_at REAL NOT NULL, PRIMARY KEY (user, check_id));
CREATE TABLE facts (json TEXT NOT NULL);
INSERT INTO facts VALUES ('{{}}');
COMMIT;
"""


def read(connection: sqlite3.Connection) -> Memory:
    """Reads and checks every row, so that damage shows before anything rests on it."""
    decode = msgspec.json.Decoder(Finding).decode
    rows = connection.execute(
        "SELECT finding, first_seen, last_seen, resolved_at, runs, returns, told, told_at, owed FROM findings"
    )
    records = msgspec.convert([(decode(row[0]), *row[1:]) for row in rows], list[Record], strict=False)
    runs = connection.execute("SELECT cluster, at, critical, unknown, warning FROM runs").fetchall()
    mails = connection.execute("SELECT user, check_id, sent_at FROM user_mails")
    [[facts]] = connection.execute("SELECT json FROM facts")
    memory = Memory(
        runs=msgspec.convert(runs, set[Run]),
        user_mails={(user, check): msgspec.convert(at, Time) for user, check, at in mails},
        facts=msgspec.json.decode(facts, type=Facts),
    )
    memory.put(records)
    return memory


def write(connection: sqlite3.Connection, memory: Memory, saved: Memory) -> None:
    """What differs from `saved`, in one transaction."""
    encode, many = msgspec.json.Encoder().encode, connection.executemany
    with connection:
        many(
            "DELETE FROM findings WHERE cluster = ? AND check_id = ? AND subject = ?",
            saved.records.keys() - memory.records.keys(),
        )
        many(
            "REPLACE INTO findings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (*key, encode(record.finding).decode(), *astuple(record)[1:])
                for key, record in memory.records.items()
                if record is not saved.records.get(key)
            ),
        )
        many("DELETE FROM runs WHERE cluster = ? AND at = ?", ((r.cluster, r.at) for r in saved.runs - memory.runs))
        many("REPLACE INTO runs VALUES (?, ?, ?, ?, ?)", map(astuple, memory.runs - saved.runs))
        many("DELETE FROM user_mails WHERE user = ? AND check_id = ?", saved.user_mails.keys() - memory.user_mails)
        many(
            "REPLACE INTO user_mails VALUES (?, ?, ?)",
            ((*key, at) for key, at in memory.user_mails.items() if at != saved.user_mails.get(key)),
        )
        connection.execute("UPDATE facts SET json = ?", [encode(memory.facts).decode()])
