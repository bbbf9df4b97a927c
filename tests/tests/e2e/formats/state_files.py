"""Turns a state directory into SQL text, and the fixture back into files that a host can use.

    dump DATABASE      prints the database as SQL
    restore FIXTURE    writes state/state.db and export.jsonl in the working directory

`restore` reads a Substitution as JSON on stdin, or `null` to change nothing.
"""

import hashlib
import json
import re
import sqlite3
import sys
import zlib
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Substitution:
    """All that differs between the recording and a test. No digest is computed again."""

    # The test's UID for each recorded UID, that of kube-system included.
    uids: dict[str, str]
    # Where every informer resumes.
    resource_version: str
    # Added to every deadline and other time that is stored as a number.
    shift_seconds: int

    def apply(self, text: str) -> str:
        for recorded, current in self.uids.items():
            text = text.replace(recorded, current)
        text = re.sub(r'(?<="cursor":")\d+|(?<="newest":)\d+', self.resource_version, text)
        # A schedule's mark is in seconds. Every number of 13 digits is a time in milliseconds.
        shift = self.shift_seconds
        text = re.sub(r'(?<="done":)\d+', lambda time: str(int(time[0]) + shift), text)
        return re.sub(r"\b\d{13}\b", lambda time: str(int(time[0]) + shift * 1000), text)


def as_text(value: bytes) -> str | None:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return None


def sql_text(text: str) -> str:
    quoted = text.replace("'", "''")
    quoted = quoted.replace("\0", "' || char(0) || '").replace("\n", "' || char(10) || '")
    return f"'{quoted}'"


def dump(path: Path) -> None:
    with closing(sqlite3.connect(path)) as database:
        for pragma in ["page_size", "auto_vacuum", "user_version", "journal_mode"]:
            (setting,) = database.execute(f"PRAGMA {pragma}").fetchone()
            print(f"PRAGMA {pragma} = {setting};")
        print("BEGIN;")
        for (statement,) in database.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL"):
            print(f"{statement};")
        for key, checksum, value in database.execute("SELECT * FROM records ORDER BY key"):
            text = as_text(value)
            blob = f"x'{value.hex()}'" if text is None else f"CAST({sql_text(text)} AS BLOB)"
            print(f"INSERT INTO records VALUES ({sql_text(key)}, {checksum}, {blob});")
        print("COMMIT;")


def restore_database(source: Path, target: Path, substitution: Substitution | None) -> None:
    target.parent.mkdir()
    with closing(sqlite3.connect(target)) as database:
        database.executescript(source.read_text(encoding="utf-8"))
        for key, value in database.execute("SELECT key, value FROM records").fetchall():
            text = as_text(value)
            if substitution is None or text is None:
                continue
            new_key, new_value = substitution.apply(key), substitution.apply(text).encode()
            if (new_key, new_value) != (key, value):
                database.execute(
                    "UPDATE records SET key = ?, checksum = ?, value = ? WHERE key = ?",
                    (new_key, zlib.crc32(new_key.encode() + new_value), new_value, key),
                )
        database.commit()


def restore_export(source: Path, target: Path, substitution: Substitution | None) -> None:
    lines = source.read_text(encoding="utf-8").splitlines()
    if substitution is not None:
        entries = [json.loads(line) for line in lines[:-1]]
        for entry in entries:
            if "text" in entry:
                entry["text"] = [substitution.apply(part) for part in entry["text"]]
        lines = [json.dumps(entry) for entry in entries]
        lines.append(json.dumps({"sha256": hashlib.sha256("".join(lines).encode()).hexdigest()}))
    target.write_text("\n".join(lines) + "\n", encoding="utf-8")


def main() -> None:
    command, path = sys.argv[1], Path(sys.argv[2])
    if command == "dump":
        dump(path)
    elif command == "restore":
        fields = json.load(sys.stdin)
        substitution = None if fields is None else Substitution(**fields)
        restore_database(path / "state.sql", Path("state/state.db"), substitution)
        restore_export(path / "export.jsonl", Path("export.jsonl"), substitution)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main()
