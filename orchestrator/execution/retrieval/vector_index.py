"""An exact search over vectors that wait in a temporary file, so that memory doesn't grow with the corpus."""

import tempfile
from collections.abc import Iterator

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError

_QUERIES_AT_ONCE, _DOCUMENTS_AT_ONCE, _PAIRS_AT_ONCE = 1024, 2048, 1024
_NO_KEY = np.iinfo(np.int64).min


class VectorIndex:
    """Of documents with equal scores, the one with the later id comes first, as in trec_eval."""

    def __init__(self, by_id: Array, *, by_cosine: bool) -> None:
        """`by_id` has the documents' numbers, sorted by their ids."""
        self._by_id, self._by_cosine = by_id, by_cosine
        self._places = np.empty_like(by_id)
        self._places[by_id] = np.arange(len(by_id), dtype=by_id.dtype)
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as long as the index)
        self.width = 0

    def close(self) -> None:
        self._file.close()

    def add(self, vectors: Array) -> None:
        """Take the next documents, whose values must be finite."""
        self.width = vectors.shape[1]
        try:
            self._scale(vectors).tofile(self._file)
        except OSError as error:
            why = error.strerror or "the disk is full"
            raise DataError(
                f"the embeddings can't be kept in a temporary file: {why}; TMPDIR names its folder"
            ) from None

    def search(self, queries: Array, depth: int) -> tuple[Array, Array]:
        """Return the numbers of each query's best documents, from the best down, and their scores."""
        depth, queries = min(depth, len(self._by_id)), self._scale(queries)
        parts = np.split(queries, range(_QUERIES_AT_ONCE, len(queries), _QUERIES_AT_ONCE))
        numbers = np.concatenate([self._read_numbers(self._find_best(part, depth)) for part in parts])
        keys = np.sort(_make_keys(self._score_again(queries, numbers), self._places[numbers]), axis=1)[:, ::-1]
        return self._read_numbers(keys), _read_scores(keys)

    def _read_numbers(self, keys: Array) -> Array:
        return np.asarray(self._by_id[keys & 0xFFFFFFFF], np.int64)

    def _scale(self, vectors: Array) -> Array:
        vectors = np.ascontiguousarray(vectors, np.float32)
        if not self._by_cosine:
            return vectors
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)).astype(np.float32)
        return np.asarray(vectors / np.where(lengths > 0, lengths, 1)[:, None])

    def _find_best(self, queries: Array, depth: int) -> Array:
        """Return their keys. Only the few scores that reach a query's worst one so far are looked at."""
        best, floor = np.full((len(queries), depth), _NO_KEY), None
        for start, block in self._read_blocks():
            scores, count = queries @ block.T, len(block)
            if floor is None:
                floor = np.partition(scores, -depth)[:, -depth] if count >= depth else np.full(len(scores), -np.inf)
            rows, columns = np.divmod(np.flatnonzero(scores >= floor[:, None]), count)
            slots = np.arange(len(rows)) - np.searchsorted(rows, np.arange(len(queries)))[rows]
            merged = np.pad(best, ((0, 0), (0, slots.max(initial=0) + 1)), constant_values=_NO_KEY)
            merged[rows, depth + slots] = _make_keys(scores[rows, columns], self._places[start + columns])
            best = np.partition(merged, -depth)[:, -depth:]
            floor = _read_scores(best[:, 0]) if start + count >= depth else floor
        return best

    def _score_again(self, queries: Array, numbers: Array) -> Array:
        """A matrix product's rounding depends on a document's place, which would break the tie of two equal ones."""
        order, scores = np.argsort(numbers, axis=None), np.empty(numbers.shape, np.float32)
        wanted = numbers.ravel()[order]
        for start, block in self._read_blocks():
            first, end = np.searchsorted(wanted, [start, start + len(block)])
            for at in range(first, end, _PAIRS_AT_ONCE):
                part = slice(at, min(at + _PAIRS_AT_ONCE, end))
                asked, found = queries[order[part] // numbers.shape[1]], block[wanted[part] - start]
                scores.flat[order[part]] = np.einsum("ij,ij->i", asked, found, dtype=np.float64)
        return scores

    def _read_blocks(self) -> Iterator[tuple[int, Array]]:
        """Yield the number of each block's first document, and its vectors."""
        self._file.seek(0)
        for start in range(0, len(self._by_id), _DOCUMENTS_AT_ONCE):
            yield start, np.fromfile(self._file, np.float32, _DOCUMENTS_AT_ONCE * self.width).reshape(-1, self.width)


def _make_keys(scores: Array, places: Array) -> Array:
    """A key is one integer that sorts by score, and then by id."""
    return np.asarray(_flip_negatives((scores + 0).view(np.int32)).astype(np.int64) << 32 | places)  # −0 + 0 is 0.


def _read_scores(keys: Array) -> Array:
    return _flip_negatives((keys >> 32).astype(np.int32)).view(np.float32)


def _flip_negatives(bits: Array) -> Array:
    """After this, floats' bits sort as the floats do. It undoes itself."""
    return np.asarray(bits ^ (bits >> 31 & 0x7FFFFFFF))
