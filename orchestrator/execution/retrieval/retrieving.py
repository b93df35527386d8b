"""Under `format: retrieval`, a side's answer to a query is the documents that lie nearest to it.

A side answers all queries at its first batch, since a pass over the vectors costs nearly as much for one as for all.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from orchestrator.checks.metrics.rankings.candidates import DOCUMENTS, SCORES
from orchestrator.checks.metrics.rankings.rank_metrics import RankOptions
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice, doubt
from orchestrator.common.wording import listing, plural, shorten
from orchestrator.datasets.batches import DataBatch, Search
from orchestrator.datasets.retrieval.collection import Collection
from orchestrator.datasets.retrieval.queries import RetrievalDataset
from orchestrator.execution.answering.answerer import Answerer, Answers, Timer
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch, has_rows
from orchestrator.execution.decoding.language_call import advising
from orchestrator.execution.outputs.gathering import read_by_sample
from orchestrator.execution.retrieval.vector_index import VectorIndex
from orchestrator.plan.plans import SidePlan
from orchestrator.records.results import Check
from orchestrator.tensors.plain.signature import describe_values
from orchestrator.tensors.plain.token_inputs import EMBEDDING

if TYPE_CHECKING:
    from orchestrator.execution.answering.caller import Caller

Prepare = Callable[[Iterable[DataBatch]], Iterator[CaseBatch]]
_SHORTEST_CONTEXT = 64
_FEWEST_RANKED = 100  # A report can say where a document went that fell this far.


class Retrieving(Answerer):
    has_later_steps = True

    def __init__(self, embedder: Answerer, prepare: Prepare, reference: "Retrieving | None" = None) -> None:
        super().__init__(embedder.side)
        dataset = self.side.job.plan.dataset
        assert isinstance(dataset, RetrievalDataset)
        self._embedder, self._prepare, self._by_cosine = embedder, prepare, dataset.similarity == "cosine"
        self._indexer = reference if reference and dataset.index == "reference" else self
        self._index: VectorIndex | None = None
        self._found: Values | None = None
        self._width: int | None = None
        self._failures: list[Check] = []
        self._reference = reference
        self._blanks: set[int] = set()  # The numbers of the documents whose vector is all zeros.
        self._corpus: Collection | None = None

    def answer(self, batch: CaseBatch, reference: Answerer | None = None, *, timed: Values | None = None) -> Answers:
        search = batch.samples.search
        assert search is not None
        if self._found is None:
            embedded = map(self._embed, self._prepare(search.read_queries()))
            self._found = self._search(search, np.concatenate(list(embedded)))
        own = {name: x[search.first : search.first + batch.samples.rows] for name, x in self._found.items()}
        if timed is not None and not dtypes.are_identical(queries := self._embed(batch, timed), own[EMBEDDING]):
            own = self._search(search, queries)
        answers = Answers(own, failures=self._failures[:1])
        return answers.beside(reference.answer(batch)) if reference else answers

    def _search(self, search: Search, queries: Array) -> Values:
        index = self._indexer._open_index(search)
        self.side.enter("searching for", "data")
        if queries.shape[1] != index.width:
            raise DataError(
                f"its embeddings have {queries.shape[1]:,} values, and those of the reference's documents "
                f"{index.width:,}, so it can't use that `index`"
            )
        checks = (each.options for each in self.side.job.plan.compare or ())
        k = max((each.k for each in checks if isinstance(each, RankOptions)), default=0)
        # Whatever the order of a tie, the first k then lie among those that are kept.
        documents, scores = index.search(queries, max(k + (search.most_relevant or k), _FEWEST_RANKED))
        return {EMBEDDING: queries, DOCUMENTS: documents, SCORES: scores}

    def _open_index(self, search: Search) -> VectorIndex:
        if self._index is None:
            job, index = self.side.job, VectorIndex(search.corpus.by_id, by_cosine=self._by_cosine)
            job.on_close.append(index.close)
            self._corpus = search.corpus
            of_queries, job.done, job.total = (job.done, job.total), 0, len(search.corpus)
            for batch in self._prepare(search.read_documents()):
                index.add(vectors := self._embed(batch))
                self._blanks.update((job.done + np.flatnonzero(~vectors.any(axis=1))).tolist())
                job.done += batch.samples.rows
            self._index, (job.done, job.total) = index, of_queries
        return self._index

    def _doubt_blanks(self) -> Iterator[Notice]:
        """A document that is never found only makes the search easier, unless it is relevant."""
        if self.side.is_reference or self._failures or (corpus := self._corpus) is None:
            return
        own = self._blanks - (self._reference._blanks if self._reference else set())
        if blanks := [number for number in sorted(own) if corpus[number].text]:
            first = shorten(f"{corpus[blanks[0]].id}: {corpus[blanks[0]].text}", 60)
            found = f"the model embeds {plural(len(blanks), 'document')} as all zeros, first {first!r}"
            yield doubt(f"{found}, so no search can find them; check how it handles such texts", Code.EMPTY_OUTPUT)

    def _embed(self, batch: CaseBatch, timed: Values | None = None) -> Array:
        with advising(lambda: _suspect_length(batch.for_model)):
            outputs = read_by_sample(self._embedder.answer(batch, timed=timed).own)
        self.side.enter("reading the embeddings of", "data")
        vectors = self._pick_vectors(outputs, batch)
        is_a_table = has_rows(vectors, batch.samples.rows) and vectors.ndim == 2 and vectors.shape[1] > 1
        if not is_a_table or dtypes.kind_of(vectors.dtype) not in ("float", "int"):
            given = listing(describe_values(outputs))
            advice = f"give the case a `pool`, or a `postprocess` that returns {EMBEDDING!r}"
            if getattr(vectors, "size", 0) == batch.samples.rows:
                advice = "a model that gives one score is judged with `group`"
            raise DataError(
                f"`retrieval` needs one vector of numbers for each text, and the outputs are {given}; {advice}"
            )
        self._width = self._width or vectors.shape[1]
        if vectors.shape[1] != self._width:
            sizes = f"{self._width:,} values for one text, and {vectors.shape[1]:,} for another"
            raise DataError(f"its embeddings have {sizes}; if it gives a vector for each token, set `pool`")
        return self._blank_unusable(vectors, batch)

    def _pick_vectors(self, outputs: Values, batch: CaseBatch) -> Any:
        """Return None unless one output is called `embedding`, or is the only one that isn't `unchecked`."""
        job, others = self.side.job, dict(outputs)
        wanted = [name for name in outputs if len(outputs) == 1 or not job.plan.leaves_unchecked(name)]
        vectors = others.pop(wanted[0] if len(wanted) == 1 and EMBEDDING not in outputs else EMBEDDING, None)
        job.look_for_nan_by_token(others, batch.for_model.real, "before retrieval", self.side.is_reference)
        return vectors

    def _blank_unusable(self, vectors: Array, batch: CaseBatch) -> Array:
        """No check sees a document's embedding, and one with NaN would merely never be found."""
        with np.errstate(all="ignore"):
            is_usable = np.isfinite(np.square(vectors.astype(np.float32, copy=False)).sum(axis=1))
        if is_usable.all():
            return vectors
        row, is_own = int(is_usable.argmin()), not self.side.is_reference
        is_nan = dtypes.holds_nan(vectors[row])
        kind = (batch.samples.details or [{}] * len(vectors))[row].get("kind", "query")
        message = f"the {self.side.role}'s embedding of the {kind} {batch.samples.quote(row)} "
        message += "holds NaN" if is_nan else "overflows"
        failure = Check(mode="range", output=EMBEDDING, passed=False, message=message)
        failure.failed_on = "nan" if is_nan and is_own else "values"
        self._failures = self._failures or [failure]
        return np.where(is_usable[:, None], vectors, np.zeros_like(vectors))

    def build_inputs(self, batch: SideBatch) -> Values:
        return self._embedder.build_inputs(batch)

    def build_timer(self) -> Timer:
        return self._embedder.build_timer()

    def build_caller(self) -> "Caller | None":
        from orchestrator.execution.answering.caller import TensorCaller

        return TensorCaller(self) if self.side.plan.server else None

    def find_doubts(self) -> Iterator[Notice]:
        yield from self._embedder.find_doubts()
        yield from self._doubt_blanks()

    def reset(self) -> None:
        self._embedder.reset()

    def open_variant(self, plan: SidePlan) -> Self:
        return type(self)(self._embedder.open_variant(plan), self._prepare, self._reference)


def _suspect_length(batch: SideBatch) -> str | None:
    if batch.real is None or (lengths := batch.real.sum(axis=1)).max() <= _SHORTEST_CONTEXT:
        return None
    longest = f"The text {batch.samples.quote(int(lengths.argmax()))} has {lengths.max():,} tokens"
    return f"{longest}. If that is more than the model takes, `max_length` in `dataset` cuts texts"
