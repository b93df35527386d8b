"""The `retrieval` format reads BEIR's files. Its samples are the queries, each of which searches the whole corpus."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from orchestrator.common.dtypes import Array, PerSample
from orchestrator.common.errors import DataError
from orchestrator.datasets.base import Dataset
from orchestrator.datasets.batches import DataBatch, Samples, Search
from orchestrator.datasets.retrieval.collection import Collection, Document, explain_repeated_id
from orchestrator.datasets.retrieval.judgements import read_judgement_rows, read_judgements
from orchestrator.datasets.table import QUOTED, Encoding
from orchestrator.datasets.table_files import naming_row, read_id, read_table_rows, read_texts
from orchestrator.datasets.text.text_batches import TextEncoder, TextRow, TokenKeys
from orchestrator.specs.paths import FilePath
from orchestrator.specs.tensor_specs import Text
from orchestrator.tensors.from_specs import Opener


class RetrievalDataset(TokenKeys, Dataset):
    """`limit` counts queries, and `batch` the queries or the documents in one call."""

    format: Literal["retrieval"]
    corpus: FilePath = Field(description="A table of documents, with `_id`, `text` and perhaps `title`.")
    queries: FilePath = Field(description="A table with `_id` and `text`.")
    qrels: FilePath | None = Field(None, description="BEIR's or TREC's judgements; by default, the reference's best.")
    similarity: Literal["cosine", "dot"] = "cosine"
    query_prefix: Text = Field("", description="It goes before each query, with no space added.")
    document_prefix: Text = Field("", description="It goes before each document, with no space added.")
    index: Literal["own", "reference"] = Field("own", description="Whose documents the model's queries search.")
    encoding: Encoding = "utf-8"
    quoted: bool | None = Field(None, description=QUOTED)

    leaves_padding_out = True

    def states(self) -> set[str]:
        return set() if self.qrels is None else {"labels"}

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        encoder, paths = TextEncoder(self, opener), (opener.fetch(self.queries), opener.fetch(self.corpus))
        by_id: dict[str, Document] = {}
        for query in self._read_entries(paths[0]):
            if (first := by_id.setdefault(query.id, query)) is not query:
                raise explain_repeated_id(query, first)
        corpus = Collection(self._read_entries(paths[1]))
        for path, count in zip(paths, (len(by_id), len(corpus)), strict=True):
            if not count:
                raise DataError(f"{path} holds no texts")
        relevant = self._find_relevant(opener, by_id, corpus)
        queries = [each for each in by_id.values() if not relevant or each.id in relevant][: self.limit]
        read = functools.partial(self._encode, encoder)
        search = Search(
            corpus,
            functools.partial(read, queries, self.query_prefix, "query", paths[0]),
            functools.partial(read, corpus, self.document_prefix, "document", paths[1]),
            max(map(len, relevant.values()), default=0),
            np.array([corpus.hash_search(each.text) for each in queries], np.int64),
        )
        for batch in search.read_queries():
            own = queries[search.first : search.first + batch.samples.rows]
            labels = PerSample(relevant[each.id] for each in own) if relevant else None
            yield batch.replace_samples(total=len(queries), labels=labels, search=search)
            search = search._replace(first=search.first + len(own))

    def _read_entries(self, path: Path) -> Iterator[Document]:
        rows = read_table_rows(path, ("_id", "text", "title"), self.encoding, ("title",), self.quoted)
        for where, (name, text, title) in rows:
            with naming_row(where):
                title, text = read_texts(["" if title is None else title, text])
                yield Document(read_id(name, "the id"), where, f"{title} {text}".strip())

    def _find_relevant(self, opener: Opener, queries: dict[str, Document], corpus: Collection) -> dict[str, Array]:
        """Return, for each query that has any, a row with the number and the grade of each relevant document."""
        if self.qrels is None:
            return {}
        path = opener.fetch(self.qrels)
        judged = read_judgements(read_judgement_rows(path, self.encoding, self.quoted), queries, corpus)
        relevant = {query: [each for each in grades.items() if each[1] > 0] for query, grades in judged.items()}
        if not any(relevant.values()):
            raise DataError(f"{path} gives no document a grade above 0, so there is nothing to find")
        return {query: np.array(rows, np.float64) for query, rows in relevant.items() if rows}

    def _encode(
        self, encoder: TextEncoder, entries: Iterable[Document], prefix: str, kind: str, path: Path
    ) -> Iterator[DataBatch]:
        empty = cut = 0
        for part in self._cut_rows(entries):
            rows = [TextRow(each.where, f"{each.id}: {each.text}", [prefix + each.text]) for each in part]
            details = [{"id": each.id, "kind": kind} for each in part]
            batch, too_long = encoder.encode(rows, Samples(len(rows), len(rows), details=details))
            empty, cut = empty + sum(not each.text for each in part), cut + too_long
            yield batch
        encoder.warn("sample" if kind == "query" else kind, path.name, empty, cut)
