"""Says what a search's outputs stand for, and keeps a stored one from being judged on other texts."""

from dataclasses import dataclass

import numpy as np

from orchestrator.checks.base import Mode
from orchestrator.checks.metrics.rankings.candidates import DOCUMENTS, SCORES
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.datasets.batches import Samples
from orchestrator.execution.outputs.roles import Roles
from orchestrator.tensors.plain.signature import TensorInfo
from orchestrator.tensors.plain.token_inputs import EMBEDDING
from orchestrator.tensors.sources import Unread

_SEARCHED = "searched"  # It is stored with the outputs, and has a digest of each query and of the corpus.


@dataclass(frozen=True)
class SearchRoles(Roles):
    order: str | None = DOCUMENTS
    others: tuple[str, ...] = EMBEDDING, SCORES
    stores_embedding: bool = False

    def choose_view(self, kind: type[Mode]) -> str | None:
        """Near ties swap places in any right model, so only a metric of the order reads the documents."""
        return None if kind.judges_order else EMBEDDING

    def to_stored(self, outputs: Values, samples: Samples) -> Values:
        stored = {name: value for name, value in outputs.items() if name != EMBEDDING or self.stores_embedding}
        return stored | {_SEARCHED: _get_digests(samples)}

    def from_stored(
        self, actual: Values, expected: Values, samples: Samples, *, is_actual_stored: bool
    ) -> tuple[Values, Values]:
        """On other texts, a stored ranking would score so badly that any model kept up with it."""
        if isinstance(expected.get(DOCUMENTS), Unread):
            own, stored = _get_digests(samples), expected.get(_SEARCHED)
            if not isinstance(stored, Unread):
                raise DataError(f"`expected` needs {_SEARCHED!r} beside {DOCUMENTS!r}, as `record` stores them")
            if not np.array_equal(own, np.asarray(stored.read(TensorInfo.of(own)))):
                why = "was recorded on another corpus, or on other queries"
                raise DataError(f"{stored.source.label} {why}; record it again, with a model that you trust")
        return actual, {name: value for name, value in expected.items() if name != _SEARCHED}


def _get_digests(samples: Samples) -> Array:
    assert samples.search is not None
    return samples.search.digests[samples.search.first : samples.search.first + samples.rows]
