"""A checkpoint's feature extractor prepares clips."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from orchestrator.common.dtypes import Values
from orchestrator.common.errors import DataError
from orchestrator.datasets.processors import Processor
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain.token_inputs import MASK


class ClipProcessor(Processor):
    auto_class, section, mask_name, takes = "AutoFeatureExtractor", "feature_extractor", MASK, "clips"

    def __init__(self, location: str, opener: Opener) -> None:
        super().__init__(location, opener)
        rate = getattr(self._own, "sampling_rate", None)
        if not isinstance(rate, int) or rate < 1:
            raise DataError(f"the `processor` {location} states no `sampling_rate`, so it isn't one for clips")
        self.rate: int = rate
        self.most_samples = _find_most_samples(self._own, rate)
        declared = (*(opener.signature or ()), *(opener.other_signature or ()))
        requires_mask = any(info.name == MASK and info.required for info in declared)
        self._settings = {"sampling_rate": rate, **({"return_attention_mask": True} if requires_mask else {})}

    def _call(self, originals: Sequence[Any]) -> Values:
        """Pad to the longest clip, unless it has a length of its own, as Whisper's has."""
        originals = [sound[: self.most_samples] for sound in originals]  # CLAP's would crop at a random place.
        inputs = self._join(self._own(originals, **self._settings))
        if all(isinstance(value, np.ndarray) for value in inputs.values()):
            return inputs
        return self._join(self._own(originals, padding=True, **self._settings))


def _find_most_samples(extractor: Any, rate: int) -> int | None:
    """Return the length at which it cuts a clip. AST's counts frames of 25 ms, with one every 10 ms."""
    if type(extractor).__name__ == "ASTFeatureExtractor":
        return int(rate * (10 * extractor.max_length + 15) // 1000)
    return getattr(extractor, "n_samples", None) or getattr(extractor, "nb_max_samples", None)
