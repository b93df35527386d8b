"""Times a server. Its replies are judged afterwards, each beside the answer that its sample gets alone.

The load comes first, because the reference would take the server's cores, and a lone pass would fill its prefix cache.
"""

import math
from collections.abc import Iterator
from typing import Any

from orchestrator.common.errors import CaseError, DataError
from orchestrator.common.notices import Code, Notice, note
from orchestrator.common.wording import format_percent, plural
from orchestrator.execution.answering.caller import Caller, Errand
from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.benchmark import figures, gates
from orchestrator.execution.benchmark.figures import Measurement
from orchestrator.execution.benchmark.served.judging import EachBatch, WorstAnswers
from orchestrator.execution.benchmark.served.reply_store import ReplyStore
from orchestrator.execution.benchmark.served.traffic import Traffic, name_request
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.on_host import timing
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.plan.keys import BenchmarkSpec
from orchestrator.records.results import REQUESTS, Benchmark, Check, LatencyGroup

_MOST_ERRANDS, _MOST_BYTES = 100_000, 256 * 2**20
_MOST_CACHED = 0.5
_ADVICE = "look for a cache, a buffer or a batch that requests share, and at how it streams"


class ServedBenchmark:
    def __init__(self, run: CaseRun, spec: BenchmarkSpec, caller: Caller) -> None:
        assert run.model
        self._run, self._job, self._spec, self._caller, self._model = run, run.job, spec, caller, run.model.side
        self._their_caller = run.reference.build_caller() if spec.max_ratio and run.reference else None
        self._is_loaded = bool(spec.rate or spec.requests > 1)
        self._store = ReplyStore()
        self._job.on_close.append(self._store.close)
        self._errands, self._their_errands = list[Errand](), list[Errand]()
        self._batches: list[range] = []  # Each holds the places of one batch's errands.
        self._first: CaseBatch | None = None
        self._judge = (WorstAnswers if caller.may_vary else EachBatch)(run, caller)
        if spec.seconds:
            self._count = math.ceil(spec.seconds * spec.rate) if spec.rate else None
        else:  # Fewer would never be in flight together.
            self._count = max(spec.iterations or max(caller.default_iterations, 4 * spec.requests), spec.requests)

    def measure(self) -> Measurement:
        spec, findings = self._spec, self._job.findings
        self._prepare_errands()
        traffic = Traffic(self._caller, self._errands, self._store)
        summed = self._time(traffic)
        latencies, tally = traffic.tally.answered_latencies, traffic.tally
        group = LatencyGroup(**summed, shapes={}, median_interval_ms=figures.find_median_interval(latencies))
        cached = tally.cached_tokens / tally.prompt_tokens if tally.prompt_tokens else None
        found = Benchmark(
            **group.model_dump(include=Benchmark.model_fields.keys() & summed.keys()),
            load_ms=self._model.loaded.load_ms,
            first_inference_ms=traffic.first_ms,
            percentile=spec.percentile,
            requests=traffic.most_in_flight if spec.rate else spec.requests,
            rate=spec.rate,
            cached_share=cached,
            groups=[group],
            distribution=figures.bin_latencies(latencies),
            timeline=tally.list_stretches(),
        )
        findings.notice(*gates.list_notes(spec, [group]), *self._doubt_cache(cached))
        # Batches are judged whole, and answers that met no load would water down those that did.
        reached = [places if traffic.reached.intersection(places) else None for places in self._batches]
        others = [place for places in reached for place in places or () if place not in traffic.reached]
        traffic.send_untimed(others, traffic.most_in_flight)
        found.errors = traffic.errors
        return Measurement(found, self._pair_batches(reached), lambda: self._list_checks(traffic, found))

    def _prepare_errands(self) -> None:
        """Encode the requests beforehand, so that reading and tokenizing are no part of the load."""
        run, spec, size = self._run, self._spec, 0
        wanted = (self._count or math.inf) + max(spec.warmup, spec.requests)
        for batch in run.read_batches():
            self._first, errands = self._first or batch, self._caller.list_errands(batch.for_model)
            self._batches.append(range(len(self._errands), len(self._errands) + len(errands)))
            self._errands += errands
            theirs = self._their_caller.list_errands(run.intake.prepare_undivided(batch)) if self._their_caller else []
            self._their_errands += theirs
            size += sum(len(each.query.body or b"") for each in (*errands, *theirs))
            if len(self._errands) >= wanted:
                break
            if size > _MOST_BYTES or len(self._errands) >= _MOST_ERRANDS:
                samples = plural(sum(each.samples for each in self._errands), "sample")
                self._job.findings.notice(note(f"the timed requests repeat the first {samples}"))
                break
        self._job.done = 0

    def _time(self, traffic: Traffic) -> dict[str, Any]:
        spec = self._spec
        length = timing.Length(self._count, None if self._count else spec.seconds)
        if not (spec.max_ratio and self._their_caller):
            ratio = self._time_against_a_local_model(traffic, spec.max_ratio, length) if spec.max_ratio else {}
            self._put_under_load(traffic, length)
            return traffic.tally.sum_up(spec.percentile) | ratio
        theirs, duration_ms = Traffic(self._their_caller, self._their_errands, None), None
        if self._is_loaded:  # The two may share a machine, so each meets the same requests in a turn of its own.
            self._put_under_load(traffic, length, figures.FEWEST_PAIRS)
            self._put_under_load(theirs, timing.Length(len(traffic.tally.latencies)))
        else:
            self._job.enter("benchmarking", "run", "model")
            for each in (traffic, theirs):
                each.warm_up(spec.warmup, 1)
            pairs = figures.time_until_decided(traffic.send_next, theirs.send_next, 0, length, spec.max_ratio)
            duration_ms = float(pairs[0].sum())
        if theirs.first_error:
            raise CaseError(
                "run", f"the reference failed {plural(theirs.errors, 'timed request')}: {theirs.first_error[1]}"
            )
        ratio = figures.sum_up_pairs(traffic.tally.latencies, theirs.tally.latencies)
        return traffic.tally.sum_up(spec.percentile, duration_ms) | ratio

    def _put_under_load(self, traffic: Traffic, length: timing.Length, fewest: int = 1) -> None:
        self._job.enter("benchmarking", "run", "model")
        traffic.warm_up(self._spec.warmup, self._spec.requests)
        count = length.iterations and max(length.iterations, fewest)
        if self._spec.rate and count:
            traffic.send_at_rate(self._spec.rate, count)
        else:
            traffic.keep_in_flight(self._spec.requests, timing.Length(count, length.seconds))

    def _time_against_a_local_model(
        self, traffic: Traffic, max_ratio: float, length: timing.Length
    ) -> dict[str, float]:
        """A local model is timed on the first batch, so these pairs are too."""
        run = self._run
        assert run.reference and self._first
        timer, groups = run.reference.build_timer(), run.intake.prepare_groups(self._first)
        others = [timer.bind(group, restore=False) for group in groups]
        own, warmup = traffic.send_first, self._spec.warmup
        pairs = figures.time_until_decided(own, lambda: sum(call() for call in others), warmup, length, max_ratio)
        return figures.sum_up_pairs(*pairs)

    def _doubt_cache(self, share: float | None) -> Iterator[Notice]:
        if self._spec.max_ttft_ms and share and share > _MOST_CACHED:
            found = f"the server had {format_percent(share)} of the timed prompts' tokens cached"
            advice = "use more prompts, or turn its cache off, as `body: {cache_prompt: false}` does for llama-server"
            yield Notice(f"{found}, so `max_ttft_ms` doesn't time reading them; {advice}", Code.CACHED_PROMPTS)

    def _pair_batches(self, reached: list[range | None]) -> Iterator[Pairing]:
        run, places_by_batch = self._run, iter(reached)
        run.reset()
        for number, batch in enumerate(run.read_batches(), 1):
            answers = run.answer_batch(batch)
            pairing = run.pair_batch(batch, answers)
            if self._caller.may_vary and not (run.plan.compare or pairing.expected):
                self._job.findings.notice(note("no check judges what the answers say; a `reference` or `labels` can"))
            yield pairing
            if places := next(places_by_batch, None):
                if self._caller.list_errands(batch.for_model) != self._errands[places.start : places.stop]:
                    raise DataError("the data changed between two readings, so no timed answer can be judged; seed it")
                self._judge.update(number, batch, answers, list(map(self._store.read, places)))

    def _list_checks(self, traffic: Traffic, found: Benchmark) -> list[Check]:
        spec, wrong = self._spec, self._judge.finish()
        load = (
            f"at a rate of {spec.rate:g} a second"
            if spec.rate
            else f"with {plural(spec.requests, 'request')} in flight"
        )
        for check in wrong:
            check.message = f"{load}, {check.message}; {_ADVICE}"
        sent = plural(traffic.sent, "request") + f" ({found.iterations:,} timed)" * (traffic.sent > found.iterations)
        if traffic.first_error:
            request, error = traffic.first_error
            message = f"{load}, {traffic.errors:,} of {sent} failed; the first was {name_request(request)}: {error}"
        else:
            others = "" if wrong else f", and {self._judge.differing:,} had another answer than when sent alone"
            message = f"{load}, none of {sent} failed{others}"
        answered = Check(mode=REQUESTS, passed=not traffic.errors, message=message)
        return [*wrong, answered, *gates.check_gates(spec, found)]
