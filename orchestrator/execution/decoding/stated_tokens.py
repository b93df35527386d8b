"""Finds the tokens that a case names: those at which an answer ends, and those that it follows."""

from collections.abc import Iterable

from orchestrator.common.errors import DataError
from orchestrator.datasets.tokens.vocabulary import Vocabulary
from orchestrator.plan.keys import GenerateSpec


def find_stated_stop_ids(spec: GenerateSpec, vocabulary: Vocabulary | None) -> frozenset[int] | None:
    """Return None if it leaves that to the checkpoint."""
    return None if spec.stop is None else frozenset(find_stated_ids(spec.stop, vocabulary, "stop"))


def find_stated_ids(tokens: Iterable[int | str], vocabulary: Vocabulary | None, key: str) -> list[int]:
    ids = []
    for token in tokens:
        found = token if isinstance(token, int) else vocabulary.find_id(token) if vocabulary else None
        if found is None:
            why = "is not one token of the tokenizer" if vocabulary else "needs a `tokenizer`; give its id"
            raise DataError(f"`{key}`: {token!r} {why}")
        ids.append(found)
    return ids
