"""The model or the reference: inputs in, finished outputs out."""

import hashlib
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from orchestrator import user_code
from orchestrator.data.datasets.base import Feed
from orchestrator.data.signature import copied, fit
from orchestrator.data.sources import Source
from orchestrator.dtypes import Values
from orchestrator.errors import CaseError
from orchestrator.execution import models
from orchestrator.execution.job import Job
from orchestrator.runtimes.returned import named_outputs
from orchestrator.suite.sides import SideSpec

_MOST_REMEMBERED_BYTES = 256 * 2**20


class Side:
    def __init__(self, job: Job, spec: SideSpec, role: str, *, keep: bool = True) -> None:
        self.job, self.spec, self.role = job, spec, role
        self.loaded = models.load(job, spec, role, keep=keep)
        self.runtime = self.loaded.runtime

    def own_inputs(self, feed: Feed) -> Values:
        self.job.enter(f"feeding the {self.role}", "data")
        return fit(feed.inputs, self.runtime.signature, feed.adaptable, offered=feed.offered)

    def run(self, feed: Feed, *, remember: bool = False) -> Values:
        """With `remember`, other cases that give it the same inputs get the same outputs without a run."""
        inputs = self.own_inputs(feed)
        key = (self.loaded.key, digest) if remember and (digest := input_digest(inputs)) else None
        outputs = _remembered.get(key)
        if outputs is None:
            self.job.enter(f"running the {self.role}", "run")
            outputs = self.runtime.infer(inputs)
            if not isinstance(outputs, dict):
                raise CaseError("run", f"{type(self.runtime).__name__}.infer must return a dict of outputs")
            _remembered.add(key, outputs)
        return apply_postprocess(self.job, self.spec.postprocess, outputs, feed.inputs)


def apply_preprocess(job: Job, feed: Feed) -> Feed:
    if job.case.preprocess:
        job.enter("preprocessing", "run")
        inputs = user_code.load_object(job.case.preprocess)(copied(feed.inputs))
        if not isinstance(inputs, Mapping):
            raise CaseError("run", f"{job.case.preprocess} must return a dict of inputs")
        feed.inputs = named_outputs(inputs)
    return feed


def apply_postprocess(job: Job, hook: str | None, outputs: Values, inputs: Values) -> Values:
    if hook is None:
        return outputs
    job.enter("postprocessing", "run")
    return named_outputs(user_code.load_object(hook)(copied(read_all(outputs)), copied(inputs)))


def read_all(outputs: Values) -> Values:
    return {name: value.read() if isinstance(value, Source) else value for name, value in outputs.items()}


def input_digest(inputs: Values) -> bytes | None:
    digest = hashlib.sha256()
    for name, value in inputs.items():
        if not isinstance(value, np.ndarray):
            return None
        digest.update(repr((name, value.dtype, value.shape)).encode())
        digest.update(repr(value.tolist()).encode() if value.dtype == object else value.reshape(-1).view(np.uint8).data)
    return digest.digest()


class _Remembered:
    def __init__(self) -> None:
        self._entries: OrderedDict[Any, tuple[Values, int]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Any) -> Values | None:
        return self._entries[key][0] if key in self._entries else None

    def add(self, key: Any, outputs: Values) -> None:
        if key is None or not all(isinstance(value, np.ndarray) for value in outputs.values()):
            return
        size = 1024 + sum(value.nbytes for value in outputs.values())
        self._entries[key] = outputs, size
        self._bytes += size
        while self._bytes > _MOST_REMEMBERED_BYTES:
            self._bytes -= self._entries.popitem(last=False)[1][1]


_remembered = _Remembered()
