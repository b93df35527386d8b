"""A collection keeps a corpus in a temporary database, so that memory doesn't grow with it."""

import contextlib
import hashlib
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from orchestrator.common.errors import DataError


class Document(NamedTuple):
    id: str
    where: str
    text: str


class Collection:
    """Its documents are numbered from 0, in the order of their file."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self._database = database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, database.close)
        self._digest = hashlib.blake2b(digest_size=8)
        with _naming_a_full_disk():
            database.execute("CREATE TABLE documents (number INTEGER PRIMARY KEY, id TEXT UNIQUE, place, text)")
            for number, document in enumerate(documents):
                self._digest.update(f"{document.id}\0{document.text}\0".encode())
                try:
                    database.execute("INSERT INTO documents VALUES (?, ?, ?, ?)", (number, *document))
                except sqlite3.IntegrityError:
                    raise explain_repeated_id(document, self[self.find(document.id) or 0]) from None
            numbers = database.execute("SELECT number FROM documents ORDER BY id")
            self.by_id = np.fromiter((number for (number,) in numbers), np.int32)

    def __len__(self) -> int:
        return len(self.by_id)

    def __iter__(self) -> Iterator[Document]:
        return map(Document._make, self._database.execute("SELECT id, place, text FROM documents ORDER BY number"))

    def __getitem__(self, number: int) -> Document:
        found = self._database.execute("SELECT id, place, text FROM documents WHERE number = ?", (number,))
        return Document._make(found.fetchone())

    def hash_search(self, query: str) -> int:
        """Return a number that changes with the query, and with any document or its place."""
        digest = self._digest.copy()
        digest.update(query.encode())
        return int.from_bytes(digest.digest(), signed=True)

    def find(self, name: str) -> int | None:
        """Return the number of the document with this id."""
        found = self._database.execute("SELECT number FROM documents WHERE id = ?", (name,)).fetchone()
        return found[0] if found else None


def explain_repeated_id(second: Document, first: Document) -> DataError:
    return DataError(f"{second.where}: the id {second.id!r} is that of {first.where} too; each needs its own")


@contextlib.contextmanager
def _naming_a_full_disk() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise DataError(f"the corpus can't be kept in a temporary file: {error}; TMPDIR names its folder") from None
