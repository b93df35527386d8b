"""`init` tries the suite that it is about to print, with these kinds of work."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from orchestrator.checks.generation import LOGITS
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.decoding.answer_rules import AnswerRules
from orchestrator.execution.inspection.models import SentInfo
from orchestrator.execution.job import Job
from orchestrator.execution.outputs.flattening import flatten
from orchestrator.execution.work import Work
from orchestrator.model_files.checkpoint import Checkpoint
from orchestrator.records.sweeps import Trial
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain.signature import describe_values
from orchestrator.tensors.plain.token_inputs import MASK

_FEWEST_FOR_A_MEAN = 16
_NO_NOISE_DB = 300.0
_POOLS = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls", "lasttoken": "last"}
_Pairs = dict[str, list[tuple[Array, Array]]]


@dataclass
class DescribeData(Work[list[SentInfo]]):
    def perform(self, job: Job) -> list[SentInfo]:
        assert job.plan.dataset is not None
        batches = job.plan.dataset.batches(Opener(job.fetch, fetch_if_there=job.fetch_if_there))
        return describe_values(next(batches).inputs)


@dataclass
class TrySides(Work[list[list[SentInfo]]]):
    def perform(self, job: Job) -> list[list[SentInfo]]:
        """Describe each side's outputs. Where only one side has sequences, those are taken apart."""
        run = CaseRun(job)
        batch = next(run.read_batches())
        outputs = [each.answer(batch).own for each in (run.model, run.reference) if each]
        has_sequences = [any(isinstance(value, list) for value in each.values()) for each in outputs]
        if not all(has_sequences):
            outputs = [_flatten_sequences(each) for each in outputs]
        return [describe_values(each) for each in outputs]


@dataclass
class ProposeStart(Work[list[int | str]]):
    def perform(self, job: Job) -> list[int | str]:
        """Return nothing if an encoder-decoder's configs say what its answers follow."""
        batch = next(CaseRun(job).read_batches())
        return AnswerRules(job, batch.for_model.form.vocabulary).propose_start()


@dataclass
class ReadPooling(Work[str | None]):
    checkpoint: str

    def perform(self, job: Job) -> str | None:
        """Return the `pool` that a checkpoint of sentence-transformers states, if it is one that we have."""
        settings = Checkpoint(self.checkpoint, job.fetch_if_there).read_settings("1_Pooling/config.json")
        flags = [key.removeprefix("pooling_mode_") for key, value in settings.items() if value is True]
        stated = [_POOLS[name] for name in (str(settings.get("pooling_mode")), *flags) if name in _POOLS]
        return stated[0] if len(stated) == 1 else None


@dataclass
class TrySizes(Work[list[bool]]):
    trials: list[dict[str, int]]

    def perform(self, job: Job) -> list[bool]:
        """Tell for each trial's sizes whether the reference runs on them or, if there is none, the model."""
        run = CaseRun(job)
        reader, answerer, ran = run.open_reader(), run.reference or run.model, []
        assert answerer is not None
        for trial in map(Trial, self.trials):
            try:
                run.reset()
                (batch,) = run.intake.prepare([reader.build_trial(trial, reader.trial_inputs.make(trial))])
                ran.append(not dtypes.holds_nan(answerer.answer(batch).own))
            except Exception:
                ran.append(False)
        return ran


def _flatten_sequences(outputs: Values) -> Values:
    outputs = {name: dtypes.as_matrix(value) for name, value in outputs.items()}
    while items := [f"{name}.0" for name, value in outputs.items() if isinstance(value, list) and value]:
        if (flat := flatten(outputs, items)).keys() == outputs.keys():
            break
        outputs = flat
    return outputs


@dataclass
class Signal:
    """This describes one output of numbers with fractions. Its ratios of signal to noise are in decibels."""

    peak: float  # This is the reference's largest magnitude.
    spread: float  # The reference's answers to different samples lie so far apart, or else from 0.
    db: float  # This is the model's ratio.
    worthless_db: float  # The mean of all values, or the answer to the first sample, would get this ratio.
    size: int  # So many values were measured.
    error: float  # The largest error, as a share of 1 plus the reference's magnitude there.
    spoilt_db: dict[str, float] = field(default_factory=dict)  # The ratio if the reference's data is spoilt.


@dataclass
class Likeness:
    """This describes any other output."""

    differing: float  # The share of its values in which the sides differ, or 1 if they can't be counted.
    is_one_per_row: bool = False
    follows_scores: bool = False  # On both sides it is the best class of another output, whose noise may change it.


@dataclass
class MeasureOutputs(Work[dict[str, Signal | Likeness]]):
    spoils: bool  # Each way of spoiling the data takes another run of both sides.

    def perform(self, job: Job) -> dict[str, Signal | Likeness]:
        """Return each paired output's signal or, if it has none, how alike the sides' values are."""
        run, pairs = CaseRun(job), defaultdict[str, _Pairs](lambda: defaultdict(list))
        for batch in run.read_batches():
            fed = batch.for_reference
            assert isinstance(fed, SideBatch)
            for how, spoilt in {"": {}, **dict(_spoil(fed.inputs) if self.spoils else ())}.items():
                pairing = run.run_batch(batch._replace(for_reference=fed.replace_inputs(fed.inputs | spoilt)))
                for name in pairing.actual.keys() & (expected := pairing.expected or {}).keys():
                    pairs[how][name].append((pairing.actual[name], expected[name]))
        measured = {how: {name: _measure(x) for name, x in sorted(each.items())} for how, each in pairs.items()}
        plain = measured.pop("", {})
        for name, signal in plain.items():
            if isinstance(signal, Signal):
                signal.spoilt_db = {how: x.db for how, each in measured.items() if isinstance(x := each[name], Signal)}
            else:
                signal.is_one_per_row = all(dtypes.count_items(x) == getattr(x, "size", 0) for x, _ in pairs[""][name])
                scores = (pairs[""][other] for other, found in plain.items() if isinstance(found, Signal))
                signal.follows_scores = any(_are_best_classes(pairs[""][name], each) for each in scores)
        return plain


def _spoil(inputs: Values) -> Iterator[tuple[str, Values]]:
    """Yield inputs as a wrong conversion would take them."""
    for name, value in inputs.items():
        shape: tuple[int, ...] = getattr(value, "shape", ())
        if name == MASK and not np.all(value):
            yield "that ignores the mask", {name: np.ones_like(value)}
        elif len(shape) == 4 and 3 in (shape[1], shape[3]):
            channels, rows = (1, 2) if shape[1] == 3 else (3, 1)
            yield "that sees images upside down", {name: np.flip(value, rows).copy()}
            yield "that swaps red and blue", {name: np.flip(value, channels).copy()}
            if shape[rows] == shape[rows + 1]:
                yield "that swaps rows and columns", {name: np.swapaxes(value, rows, rows + 1).copy()}


def _measure(pairs: list[tuple[Array, Array]]) -> Signal | Likeness:
    """There is a pair of outputs for each batch."""
    own, theirs = zip(*pairs, strict=True)
    if all(map(_holds_amounts, (*own, *theirs))) and len({each.shape for each in (*own, *theirs)}) == 1:
        actual, expected = (np.stack(each).astype(np.float64) for each in (own, theirs))
        if expected.any() and np.isfinite(expected).all():
            answers = [expected[0] + 0 * expected, *[expected.mean()] * (expected.size >= _FEWEST_FOR_A_MEAN)]
            worthless = [_compute_db(each, expected) for each in answers if (each != expected).any()]
            peak, spread = np.abs(expected).max(), np.abs(expected - expected[0]).max()
            error = np.nan_to_num(np.abs(actual - expected) / (1 + np.abs(expected)), nan=np.inf).max().clip(max=1e30)
            db = _compute_db(actual, expected)
            return Signal(peak, spread or peak, db, max(worthless, default=0), expected.size, error)
    if all(map(dtypes.are_identical, own, theirs)):
        return Likeness(0)
    are_ids = all(isinstance(x, np.ndarray) and x.dtype.kind in "biu" for x in (*own, *theirs))
    if are_ids and len({each.shape for each in (*own, *theirs)}) == 1:
        return Likeness(float(np.not_equal(own, theirs).mean()))
    return Likeness(1)


def _holds_amounts(value: object) -> bool:
    """Quantised scores are whole numbers too, but no id lies below -1."""
    return isinstance(value, np.ndarray) and (
        dtypes.kind_of(value.dtype) == "float" or (value.dtype == np.int8 and value.min(initial=0) < -1)
    )


def _are_best_classes(ids: list[tuple[Array, Array]], scores: list[tuple[Array, Array]]) -> bool:
    pairs = list(zip(itertools.chain(*ids), itertools.chain(*scores), strict=True))
    return all(isinstance(own, np.ndarray) for own, _ in pairs) and any(
        all(np.array_equal(own.ravel(), dtypes.widen(theirs).argmax(axis).ravel()) for own, theirs in pairs)
        for axis in range(scores[0][0].ndim)
    )


def _compute_db(actual: Array, expected: Array) -> float:
    noise = float(np.square(actual - expected).sum() / np.square(expected).sum())
    if not math.isfinite(noise):
        return -_NO_NOISE_DB
    return -10 * math.log10(noise) if noise else _NO_NOISE_DB


@dataclass
class MeasureWorthlessKl(Work[float]):
    def perform(self, job: Job) -> float:
        """Return the mean divergence from the reference of the better of two guesses: an even one, and its mean."""
        from scipy.special import rel_entr, softmax

        logits = [(pairing.expected or {})[LOGITS] for pairing in CaseRun(job).run_batches()]
        steps = softmax(np.concatenate([np.vstack(each) for each in logits]).astype(np.float64), axis=-1)
        return float(min(rel_entr(steps, guess).sum(axis=-1).mean() for guess in (1 / steps.shape[1], steps.mean(0))))
