"""Finds the tokens at which a case says that an answer ends."""

from orchestrator.common.errors import DataError
from orchestrator.datasets.text.vocabulary import Vocabulary
from orchestrator.plan.keys import GenerateSpec


def find_stated_stop_ids(spec: GenerateSpec, vocabulary: Vocabulary | None) -> frozenset[int] | None:
    """Return None if it leaves that to the checkpoint."""
    return None if spec.stop is None else frozenset(_find_id(token, vocabulary) for token in spec.stop)


def _find_id(token: int | str, vocabulary: Vocabulary | None) -> int:
    found = token if isinstance(token, int) else vocabulary.find_id(token) if vocabulary else None
    if found is None:
        why = "is not one token of the tokenizer" if vocabulary else "needs a `tokenizer`; give its id"
        raise DataError(f"`stop`: {token!r} {why}")
    return found
