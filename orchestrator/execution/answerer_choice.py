"""Chooses how a case's sides answer, and what their outputs stand for. Nothing else asks whether a case generates."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from orchestrator.checks.generation import LOGITS, TEXT, TOKENS
from orchestrator.checks.metrics.rankings.candidates import SCORES
from orchestrator.common import dtypes
from orchestrator.common.dtypes import PerSample, Values
from orchestrator.common.errors import DataError
from orchestrator.datasets.batches import Samples
from orchestrator.datasets.retrieval.queries import RetrievalDataset
from orchestrator.datasets.text.choices import ChoicesDataset
from orchestrator.execution.answering.answerer import Answerer
from orchestrator.execution.answering.one_call import OneCall
from orchestrator.execution.checking.modes import load_mode
from orchestrator.execution.decoding.answerer import Decoding
from orchestrator.execution.decoding.behind_encoder import DecodingBehindEncoder
from orchestrator.execution.decoding.choosing import Choosing
from orchestrator.execution.decoding.language_call import LanguageCall
from orchestrator.execution.outputs.roles import NO_ROLES, Roles
from orchestrator.execution.retrieval.retrieving import Prepare, Retrieving
from orchestrator.execution.retrieval.search_roles import SearchRoles
from orchestrator.execution.sides.side import Side
from orchestrator.plan.plans import Plan
from orchestrator.tensors.plain.signature import UNKNOWN
from orchestrator.tensors.sources import Unread

_ONLY_GENERATING = "a model of parts needs `generate: {max_new_tokens: …}`; to test one graph, make that the `model`"
_START_NEEDS_AN_ENCODER = "`start` is for an encoder-decoder, and this model has no encoder; put it in the prompts"


def choose_answerer(side: Side, sides: Sequence[Side]) -> type[Answerer]:
    plan = side.job.plan
    if plan.generate and any(each.runtime.has_an_encoder for each in sides):
        side.enter("feeding", "data")
        if not side.runtime.has_an_encoder:
            advice = "give it as `{encoder: …, decoder: …}`, as a folder of those, or as a checkpoint"
            raise DataError(f"only the other side is an encoder-decoder; {advice}")
        return DecodingBehindEncoder
    if side.loaded.parts or (plan.generate and plan.generate.start):
        side.enter("feeding", "data")
        raise DataError(_ONLY_GENERATING if side.loaded.parts else _START_NEEDS_AN_ENCODER)
    if not side.runtime.gives_logits:
        from orchestrator.execution.serving import completing, embedding  # Most workers never need httpx.

        return completing.Completing if plan.generate else embedding.Embedding
    if plan.generate:
        return Decoding
    if isinstance(plan.dataset, ChoicesDataset):
        return Choosing
    has_a_decoder = any(each.runtime.takes_only_tokens or each.feed.cache.names for each in sides)
    return LanguageCall if plan.models_language or has_a_decoder else OneCall


def add_search(
    plan: Plan, model: Answerer | None, reference: Answerer | None, prepare: Prepare
) -> tuple[Answerer | None, Answerer | None]:
    """Under `format: retrieval`, the answerers that were chosen only embed."""
    if not isinstance(plan.dataset, RetrievalDataset):
        return model, reference
    theirs = Retrieving(reference, prepare) if reference else None
    return Retrieving(model, prepare, theirs) if model else None, theirs


def choose_roles(plan: Plan, reference: Side | None) -> Roles:
    if plan.generate:
        roles = GeneratedRoles(TOKENS, TEXT, LOGITS, label_kind="text", advised_metric="wer")
        roles = dataclasses.replace(roles, most_tokens=plan.generate.max_new_tokens)
        if plan.reference and not plan.reference.gives_logits:  # Nothing can tell a near tie.
            return dataclasses.replace(roles, default_mode="exact", default_output=TEXT)
        return (
            dataclasses.replace(roles, is_led=True, default_mode="generation")
            if plan.model and plan.reference
            else roles
        )
    if isinstance(plan.dataset, RetrievalDataset):
        return SearchRoles(stores_embedding=not all(load_mode(spec).judges_order for spec in plan.compare or ()))
    if isinstance(plan.dataset, ChoicesDataset):
        return Roles(others=(SCORES,), advised_metric="accuracy")
    if getattr(plan.dataset, "group", None):
        return Roles(advised_metric="ndcg")
    if plan.sweep and reference and reference.loaded.kind.has_float64_twin():
        return Roles(default_mode="rounding")
    # Nobody predicts every next token, so a running text's labels don't call for `top_k`.
    return Roles(advised_metric="perplexity") if plan.models_language else NO_ROLES


_NO_TOKEN = -1  # It fills a stored answer up to `max_new_tokens`.


@dataclasses.dataclass(frozen=True)
class GeneratedRoles(Roles):
    """Under `generate`, a side gives one answer in three views: its tokens, its text, and the logits along it."""

    most_tokens: int = 0

    def select_labels(self, samples: Samples) -> Samples:
        """Labels that go by token are those of the prompts."""
        return samples if samples.unlabelled is None else samples._replace(labels=None, unlabelled=None)

    def to_stored(self, outputs: Values, samples: Samples) -> Values:
        """Files hold tensors. Logits along one answer say nothing of another, and are left out."""
        stored = {name: value for name, value in outputs.items() if name != LOGITS}
        if isinstance(answers := stored.get(TOKENS), list):
            table = stored[TOKENS] = np.full((len(answers), max(self.most_tokens, *map(len, answers))), _NO_TOKEN)
            for row, tokens in zip(table, answers, strict=True):
                row[: len(tokens)] = tokens
        return stored

    def from_stored(
        self, actual: Values, expected: Values, samples: Samples, *, is_actual_stored: bool
    ) -> tuple[Values, Values]:
        actual, expected = _read_tokens(actual, expected), _read_tokens(expected, actual)
        if is_actual_stored and actual.keys() & self.views:  # A dump may hold only the text.
            expected = {name: value for name, value in expected.items() if name in actual or name not in self.views}
        return actual, expected


def _read_tokens(stored: Values, other: Values) -> Values:
    """Read stored or typed `tokens` as the other side has them: as a list, with no filling."""
    if not (isinstance(unread := stored.get(TOKENS), Unread) and isinstance(other.get(TOKENS), list)):
        return stored
    rows: Any = unread.read(UNKNOWN)
    if dtypes.count_items(rows) is None or any(np.ndim(row) != 1 for row in rows):
        raise DataError(f"{unread.source.label} must hold a list of token ids for each prompt")
    answers = [dtypes.convert(np.asarray(row), np.dtype(np.int64)) for row in rows]
    return stored | {TOKENS: PerSample(row[row != _NO_TOKEN] for row in answers)}
