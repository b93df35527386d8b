"""Times a server. Its replies are judged afterwards, each beside the answer that its sample gets alone."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from orchestrator.common import dtypes
from orchestrator.common.errors import CaseError, DataError
from orchestrator.common.notices import Code, Notice, note
from orchestrator.common.wording import format_percent, plural
from orchestrator.execution.answering.answerer import Answers
from orchestrator.execution.answering.caller import Caller, Errand
from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.benchmark import figures, gates
from orchestrator.execution.benchmark.figures import Measurement
from orchestrator.execution.benchmark.served.reply_store import ReplyStore
from orchestrator.execution.benchmark.served.traffic import Traffic
from orchestrator.execution.benchmark.under_load import LoneCall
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
        self._first: CaseBatch | None = None
        self._wrong: list[Check] = []
        self._differing = 0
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
            errors=traffic.errors,
            cached_share=cached,
            groups=[group],
            distribution=figures.bin_latencies(latencies),
            timeline=tally.list_stretches(),
        )
        findings.notice(*gates.list_notes(spec, [group]), *self._doubt_cache(cached))
        return Measurement(found, self._pair_batches(), lambda: self._list_checks(traffic, found))

    def _prepare_errands(self) -> None:
        """Encode the requests beforehand, so that reading and tokenizing are no part of the load."""
        run, spec, size = self._run, self._spec, 0
        wanted = (self._count or math.inf) + max(spec.warmup, spec.requests)
        for batch in run.read_batches():
            self._first, errands = self._first or batch, self._caller.list_errands(batch.for_model)
            self._errands += errands
            theirs = self._their_caller.list_errands(run.intake.prepare_undivided(batch)) if self._their_caller else []
            self._their_errands += theirs
            size += sum(len(each.query.body or b"") for each in (*errands, *theirs))
            if len(self._errands) >= wanted:
                break
            if size > _MOST_BYTES or len(self._errands) >= _MOST_ERRANDS:
                samples = plural(sum(each.samples for each in self._errands), "sample")
                self._job.findings.notice(note(f"the timed requests go round the first {samples}"))
                break
        self._job.done = 0

    def _time(self, traffic: Traffic) -> dict[str, Any]:
        spec = self._spec
        length = timing.Length(self._count, None if self._count else spec.seconds)
        if not (spec.max_ratio and self._their_caller):
            ratio = self._time_against_a_local_model(spec.max_ratio, length) if spec.max_ratio else {}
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

    def _time_against_a_local_model(self, max_ratio: float, length: timing.Length) -> dict[str, float]:
        """A local model is timed on the first batch, so these pairs are too."""
        run = self._run
        assert run.reference and self._first
        timer, groups = run.reference.build_timer(), run.intake.prepare_groups(self._first)
        others, query = [timer.bind(group, restore=False) for group in groups], self._errands[0].query
        own = timing.Call(lambda: self._caller.send(query))
        warmup = self._spec.warmup
        pairs = figures.time_until_decided(own, lambda: sum(call() for call in others), warmup, length, max_ratio)
        return figures.sum_up_pairs(*pairs)

    def _doubt_cache(self, share: float | None) -> Iterator[Notice]:
        if self._spec.max_ttft_ms and share and share > _MOST_CACHED:
            found = f"the server had {format_percent(share)} of the timed prompts' tokens cached"
            advice = "use more prompts, or turn its cache off, as `body: {cache_prompt: false}` does for llama-server"
            yield Notice(f"{found}, so `max_ttft_ms` doesn't time reading them; {advice}", Code.CACHED_PROMPTS)

    def _pair_batches(self) -> Iterator[Pairing]:
        run, first_errand = self._run, 0
        run.reset()
        if self._caller.may_vary and not (run.plan.compare or run.plan.reference or run.plan.expected):
            self._job.findings.notice(note("no check judges what the answers say; a `reference` or `labels` can"))
        for number, batch in enumerate(run.read_batches(), 1):
            answers = run.answer_batch(batch)
            yield run.pair_batch(batch, answers)
            if first_errand < len(self._errands) and not self._wrong:
                errands = self._caller.list_errands(batch.for_model)
                if errands != self._errands[first_errand : first_errand + len(errands)]:
                    raise DataError(
                        "the data changed between two readings, so the timed answers can't be judged; seed it"
                    )
                self._wrong = self._judge_replies(batch, answers, errands, first_errand, number)
                first_errand += len(errands)

    def _judge_replies(
        self, batch: CaseBatch, answers: Answers, errands: list[Errand], first_errand: int, batch_number: int
    ) -> list[Check]:
        run, lone = self._run, None
        for i, errand in enumerate(errands):
            for request, content in self._store.read(first_errand + i):
                revised = self._caller.revise(batch, answers, i, errand.query, content)
                if dtypes.are_identical(revised.own, answers.own) and len(revised.failures) <= len(answers.failures):
                    continue
                self._differing += 1
                lone = lone or LoneCall(
                    run, answers.own, run.pair_batch(batch, answers), may_vary=self._caller.may_vary
                )
                if failed := lone.find_harm(revised.own, functools.partial(run.pair_batch, batch, revised)):
                    where = f"{self._describe_load()}, {_name_request(request)} fails in batch {batch_number:,}"
                    for check in failed:
                        check.message = f"{where}, judged by itself: {check.message}; {_ADVICE}"
                    return failed
        return []

    def _describe_load(self) -> str:
        spec = self._spec
        return (
            f"at {spec.rate:g} requests a second" if spec.rate else f"with {plural(spec.requests, 'request')} in flight"
        )

    def _list_checks(self, traffic: Traffic, found: Benchmark) -> list[Check]:
        load, sent = self._describe_load(), plural(traffic.sent, "request")
        if traffic.first_error:
            request, error = traffic.first_error
            message = f"{load}, {traffic.errors:,} of {sent} failed; the first was {_name_request(request)}: {error}"
        else:
            message = f"{load}, all {sent} were answered"
            if not self._wrong:
                message += f"; {self._differing or 'none'} of their answers differed from those given alone"
        answered = Check(mode=REQUESTS, passed=not traffic.errors, message=message)
        return [*self._wrong, answered, *gates.check_gates(self._spec, found)]


def _name_request(request: int) -> str:
    return f"timed request {request + 1:,}" if request >= 0 else "a request of the warm-up"
