"""A checkpoint's own processor, as transformers has it, turns images or clips into a model's inputs.

Pixels and audio features differ in too many ways to copy. Tokens and chats need only `tokenizers` and Jinja.
"""

import contextlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel

from orchestrator.common.dtypes import Values
from orchestrator.common.errors import CaseError, DataError, describe, import_library
from orchestrator.common.wording import to_one_line
from orchestrator.datasets.batches import InputForm, Processing
from orchestrator.model_files.checkpoint import Checkpoint
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain import uneven

PROCESSED_INPUTS = "pixel_values", "input_values", "input_features"
_CLASS_KEYS = "image_processor_type", "feature_extractor_type"
_OWN_FILE, _SHARED_FILE, _MODEL_FILE = "preprocessor_config.json", "processor_config.json", "config.json"


def refuse_overridden_keys(dataset: BaseModel, keys: Iterable[str]) -> None:
    """Refuse these keys of a dataset that has a `processor`. A null, which undoes an inherited value, may stay."""
    for key in keys:
        if key in dataset.model_fields_set and getattr(dataset, key) is not None:
            raise ValueError(f"`{key}` clashes with `processor`, whose checkpoint decides that; remove one of them")


def read_own_settings(checkpoint: Checkpoint, section: str) -> dict[str, Any]:
    """Return a processor's settings. They have a file of their own, or a section in one that a tokenizer shares."""
    shared = checkpoint.read_settings(_SHARED_FILE).get(section)
    return shared if isinstance(shared, dict) else checkpoint.read_settings(_OWN_FILE)


def fill_in_defaults(settings: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """Add what a processor falls back to for the keys that only the other one states."""
    names = [each[key] for each in (settings, other) for key in _CLASS_KEYS if isinstance(each.get(key), str)]
    if not (names and (lost := other.keys() - settings.keys())):
        return dict(settings)
    transformers = import_library("transformers")
    # An image processor was once called a feature extractor.
    kinds = (x for name in names for x in (name, name.replace("FeatureExtractor", "ImageProcessor")))
    try:
        kind = next(getattr(transformers, name) for name in kinds if hasattr(transformers, name))
        loaded = json.loads(kind.from_dict(dict(settings)).to_json_string())
    except Exception as error:
        raise DataError(f"a {names[0]} can't be loaded from its settings: {to_one_line(describe(error))}") from None
    return {**settings, **{key: loaded[key] for key in lost if key in loaded}}


class Processor(ABC):
    auto_class: ClassVar[str]
    section: ClassVar[str]
    mask_name: ClassVar[str]
    takes: ClassVar[str]

    def __init__(self, location: str, opener: Opener) -> None:
        self._location, checkpoint = location, Checkpoint(location, opener.fetch_if_there)
        if checkpoint.names_a_file and Path(location).name not in (_OWN_FILE, _SHARED_FILE):
            raise DataError(f"`processor` needs a checkpoint's folder or repository, and {location} is neither")
        if not (stated := read_own_settings(checkpoint, self.section)):
            raise DataError(f"`processor` names {location}, which has no settings for {self.takes} in a {_OWN_FILE}")
        found = [path for name in (_OWN_FILE, _SHARED_FILE, _MODEL_FILE) if (path := checkpoint.find(name))]
        loader = getattr(import_library("transformers"), self.auto_class)
        with self._explaining(f"can't be loaded as one for {self.takes}"):
            self._require_no_own_code(stated)
            self._own = loader.from_pretrained(found[0].parent, trust_remote_code=False, local_files_only=True)

    def _require_no_own_code(self, stated: dict[str, Any]) -> None:
        if {"AutoImageProcessor", "AutoFeatureExtractor"}.intersection(stated.get("auto_map") or ()):
            raise DataError(
                f"the processor of {self._location} is code of its own, which is never run; use `preprocess`"
            )

    @contextlib.contextmanager
    def _explaining(self, what: str) -> Iterator[None]:
        try:
            yield
        except (CaseError, MemoryError):
            raise
        except Exception as error:
            raise DataError(f"the `processor` {self._location} {what}: {to_one_line(describe(error), 300)}") from None

    @abstractmethod
    def _call(self, originals: Sequence[Any]) -> Values:
        """Return a batch's inputs, with the main one first."""

    def prepare(self, originals: Sequence[Any]) -> tuple[Values, InputForm]:
        with self._explaining(f"failed on these {self.takes}"):
            inputs = self._call(originals)
            processing = Processing(self.prepare, self.mask_name if self._needs_mask(inputs, originals) else None)
        return inputs, InputForm(frozenset(inputs), frozenset(list(inputs)[1:]), processing=processing)

    def _needs_mask(self, inputs: Values, originals: Sequence[Any]) -> bool:
        """Tell whether a sample was padded to fit the others. A model is used to any padding that it has alone too."""
        mask = inputs.get(self.mask_name)
        if len(originals) == 1 or not isinstance(mask, np.ndarray) or mask.all():
            return False
        smallest = int(mask.reshape(len(mask), -1).sum(axis=1).argmin())
        alone: Any = self._call([originals[smallest]])[self.mask_name]
        return bool(alone.shape[1:] != mask.shape[1:])

    def _join(self, returned: Any) -> Values:
        """Join what the processor gave for each sample. Samples that it left in different sizes stay a list."""
        names = sorted(returned, key=lambda name: name != self._own.model_input_names[0])
        return {name: uneven.join_batches([np.asarray(each)[None] for each in returned[name]]) for name in names}
