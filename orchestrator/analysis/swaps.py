"""Put one part of an encoder-decoder at a time into its reference, and measure what that alone does to the logits."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr, softmax

from orchestrator.analysis.spread import Spread
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.part_names import DECODER, ENCODER, PARTS, WITH_PAST
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.decoding.behind_encoder import DecodingBehindEncoder
from orchestrator.execution.on_host.decoder_steps import Barred, GrowingTexts
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.execution.outputs.passages import TokenPassages
from orchestrator.execution.sides.side import Side
from orchestrator.runtimes.decoding.part_graph import DecoderGraph, PartsMisfitError
from orchestrator.runtimes.decoding.parts_decoder import PartsDecoder
from orchestrator.runtimes.decoding.parts_runtime import describe_tokens, open_decoder_graphs
from orchestrator.tensors.plain.token_inputs import IDS

_STEPS_KEPT = 4
_ENOUGH_ALONE = 0.1  # A sample is studied alone if it keeps this share of its divergence without its batch.


class Swap(NamedTuple):
    """One stage of the model took the place of the reference's."""

    stage: str  # It is named as the part that an unmerged export has for it.
    part: str  # This is the model's key for it.
    mean_kl: float
    spread: Spread  # This is that of the logits.
    sides: tuple[Side, Side]  # Each has only this part.
    calls: list[tuple[Values, Values]]  # Both sides' inputs hold the same values. The worst call comes first.
    outputs: tuple[list[str], list[str]]  # Answers depend on these, of which the first is the main one.
    repeats: int = 1  # An answer makes so many calls like the last of those.
    real: Array | None = None  # It is false at the padding of the encoder's texts.


class _Run(NamedTuple):
    logits: list[Array]  # It has an item for each step.
    known: dict[int, Values]  # Only some steps are kept, since each holds a whole cache.


class _Parts:
    """These are one side's parts, each as a side of its own."""

    def __init__(self, answerer: DecodingBehindEncoder) -> None:
        self.answerer, side = answerer, answerer.side
        self.sides = {part: side.open_part(part) for part in side.loaded.parts or PARTS}
        self.first, self.later = open_decoder_graphs({name: part.runtime for name, part in self.sides.items()})
        self.later_in_use = self.later if side.plan.kv_cache else None
        self.decoder = self.join(self.first, self.later_in_use)

    def join(self, first: DecoderGraph, later: DecoderGraph | None) -> PartsDecoder:
        return PartsDecoder(self.sides[ENCODER].runtime, first, later)


class _Bench:
    """It leads any mix of parts along the reference's answers to some samples of a batch."""

    def __init__(self, run: CaseRun, parts: tuple[_Parts, _Parts], pairing: Pairing, rows: Array) -> None:
        assert isinstance(pairing.passages, TokenPassages)
        self._job, (self._own, self._theirs) = run.job, parts
        batches = pairing.batch.for_model, run.intake.prepare_undivided(pairing.batch)
        sizes = {side.feed.find_fixed_rows(batch.inputs) for side, batch in zip(run.sides, batches, strict=True)}
        if len(sizes - {None}) > 1:
            raise DataError("the two encoders have different fixed batch sizes, so their parts can't be swapped")
        rows = np.resize(rows, max(size or len(rows) for size in sizes))
        self._fed = [x.answerer.feed_encoder(batch.take_rows(rows)) for x, batch in zip(parts, batches, strict=True)]
        for each, fed in zip(parts, self._fed, strict=True):
            each.answerer.side.enter("running the encoder of", "run")
            each.decoder.encode(*fed)
        self._encoded = [each.decoder.encoded for each in parts]
        real, self._width = pairing.passages.real[rows], pairing.passages.given[0]
        self._real = real[:, real.any(axis=0)].T
        texts, length = [pairing.passages.tokens[row] for row in rows], self._width + len(self._real) - 1
        self._ids = np.array([[*text, *text[-1:] * length][:length] for text in texts])
        self._exact = self._follow(self._theirs.decoder, self._encoded[1]).logits

    def _follow(self, decoder: PartsDecoder, encoded: Values, kept: Collection[int] = (0,)) -> _Run:
        self._job.enter("swapping parts", "run")
        decoder.encoded, mask, run = encoded, np.ones_like(self._ids), _Run([], {})
        positions = mask.cumsum(axis=1) - 1
        texts = GrowingTexts(decoder, decoder.uses_cache, (), self._width, self._ids, mask, positions, Barred())
        for step in range(len(self._real)):
            run.logits.append(texts.compute_logits(step, dict))
            if step in kept:
                run.known[step] = decoder.known
        return run

    def _measure_kl(self, run: _Run) -> Array:
        """Return the divergences as [steps, samples], with 0 past an answer's end."""
        if run.logits[0].shape != self._exact[0].shape:
            return np.where(self._real, np.inf, 0)
        with np.errstate(invalid="ignore"):
            steps = zip(self._exact, run.logits, strict=True)
            pairs = ([softmax(dtypes.widen(x).astype(float), axis=1) for x in step] for step in steps)
            divergences = np.array([rel_entr(*pair).sum(axis=1) for pair in pairs])
        return np.where(self._real, np.nan_to_num(divergences, nan=np.inf, posinf=np.inf).clip(min=0), 0)

    def measure_whole(self) -> Array:
        """Return the model's largest divergence for each sample."""
        return np.asarray(self._measure_kl(self._follow(self._own.decoder, self._encoded[0])).max(axis=0))

    def swap_each(self) -> Iterator[Swap]:
        own, theirs = self._own, self._theirs
        sides, mask = (own.sides[ENCODER], theirs.sides[ENCODER]), self._fed[0][1]
        yield Swap(
            ENCODER,
            ENCODER,
            *self._sum_up(self._follow(theirs.decoder, self._encoded[0])),
            sides,
            calls=[(self._fed[0][0], self._fed[1][0])],
            outputs=([own.decoder.states], [theirs.decoder.states]),
            real=mask != 0 if mask is not None and IDS in self._fed[0][0] else None,
        )
        try:
            yield from list(self._swap_steps())
        except PartsMisfitError:  # Their caches differ in form, so the decoder is swapped as one.
            yield self._describe_first(self._follow(own.decoder, self._encoded[1]))

    def _swap_steps(self) -> Iterator[Swap]:
        own, theirs = self._own, self._theirs
        if own.first.cache.is_inside or theirs.first.cache.is_inside or (own.later_in_use and not theirs.later):
            raise PartsMisfitError("a cache can't be handed over")
        first = own.join(own.first, theirs.later_in_use if own.later_in_use else None)
        yield self._describe_first(self._follow(first, self._encoded[1]))
        if own.later_in_use and theirs.later and len(self._real) > 1:
            mixed = own.join(theirs.first, own.later_in_use)
            worst = self._measure_kl(self._follow(mixed, self._encoded[1]))[1:].max(axis=1)
            steps = (1 + np.argsort(-worst, kind="stable")[:_STEPS_KEPT]).tolist()
            run = self._follow(mixed, self._encoded[1], steps)
            later = self._describe(WITH_PAST, (own.later_in_use, theirs.later), run, [run.known[x] for x in steps])
            yield later._replace(repeats=len(self._real) - 1)

    def _describe_first(self, run: _Run) -> Swap:
        """The whole answers show more of a decoder than their start does, if it takes so many tokens."""
        graphs, whole = (self._own.first, self._theirs.first), run.known[0] | describe_tokens(self._ids, 0)
        takes_all = not any(graph.find_misfit(graph.build_inputs(whole)) for graph in graphs)
        return self._describe(DECODER, graphs, run, [*[whole] * takes_all, run.known[0]])

    def _describe(self, stage: str, graphs: tuple[DecoderGraph, DecoderGraph], run: _Run, steps: list[Values]) -> Swap:
        own, theirs = graphs
        sides = self._own.sides[own.part], self._theirs.sides[theirs.part]
        calls = [(own.build_inputs(known), theirs.build_inputs(known)) for known in steps]
        outputs = [own.logits, *own.presents], [theirs.logits, *theirs.presents]
        part = own.part if self._own.answerer.side.loaded.parts else DECODER  # A checkpoint has one decoder.
        return Swap(stage, part, *self._sum_up(run), sides, calls, outputs)

    def _sum_up(self, run: _Run) -> tuple[float, Spread]:
        spread = Spread()
        for own, exact, real in zip(run.logits, self._exact, self._real, strict=True):
            spread.add(own[real], exact[real])
        return float(self._measure_kl(run).sum() / self._real.sum()), spread


def swap_parts(run: CaseRun, pairing: Pairing) -> list[Swap]:
    """Swap each stage on the batch's worst sample, or on all of it if that sample is right by itself."""
    assert isinstance(run.model, DecodingBehindEncoder) and isinstance(run.reference, DecodingBehindEncoder)
    parts, rows = (_Parts(run.model), _Parts(run.reference)), np.arange(pairing.batch.for_model.rows)
    bench = _Bench(run, parts, pairing, rows)
    if len(rows) > 1:
        divergences = bench.measure_whole()[rows]
        alone = _Bench(run, parts, pairing, np.array([divergences.argmax()]))
        bench = alone if alone.measure_whole().max() >= _ENOUGH_ALONE * divergences.max() else bench
    return list(bench.swap_each())
