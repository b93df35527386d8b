"""A worker can do other work than examine a case. Each kind is a type that holds its parameters."""

import abc
import importlib
import json
from dataclasses import dataclass
from typing import Generic, TypeVar, get_type_hints

from pydantic import TypeAdapter

from orchestrator.execution.job import Job
from orchestrator.execution.task import EncodedWork
from orchestrator.records.findings import Findings

Result_co = TypeVar("Result_co", covariant=True)


class Work(abc.ABC, Generic[Result_co]):
    """A subclass is a dataclass. Its fields cross to the worker as JSON, and so does the result on its way back."""

    @abc.abstractmethod
    def perform(self, job: Job) -> Result_co: ...

    def encode(self) -> EncodedWork:
        kind = type(self)
        return kind.__module__, kind.__name__, TypeAdapter(kind).dump_python(self)


def perform_work(encoded: EncodedWork, job: Job) -> None:
    module, name, fields = encoded
    work = TypeAdapter(getattr(importlib.import_module(module), name)).validate_python(fields)
    job.findings.result_json = json.dumps(_build_result_adapter(work).dump_python(work.perform(job)))


@dataclass
class Outcome(Generic[Result_co]):
    work: Work[Result_co]
    findings: Findings

    def read_result(self) -> Result_co:
        """Return what the work returned. There is no result if the findings hold a fault."""
        assert self.findings.result_json is not None
        return _build_result_adapter(self.work).validate_python(json.loads(self.findings.result_json))


def _build_result_adapter(work: Work[Result_co]) -> TypeAdapter[Result_co]:
    return TypeAdapter(get_type_hints(work.perform, include_extras=True)["return"])
