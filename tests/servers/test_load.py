import itertools
import time
from collections import Counter

import numpy as np
import pytest

from orchestrator.execution.benchmark.served.traffic import draw_arrivals

import decoders
from pages import cells_of, visit, visit_case, what_overflows
from serving import CHATS, LENGTH, PROMPTS, TEXTS, asking, failed_modes
from stand_in import Reply, StandIn, as_event, as_stream


class WrongOnce(StandIn):
    """Its sixth stream goes wrong, in the way that a test says."""

    def __init__(self, **ways):
        super().__init__(**ways)
        self._streams = itertools.count(1)

    def stream(self, parts):
        return self.spoil(parts) if next(self._streams) == 6 else super().stream(parts)


def events(parts):
    return as_stream(map(as_event, parts))


def recount(parts):
    parts[-1]["usage"]["prompt_tokens"] -= 1
    return events(parts)


FAULTS = {
    "a lost event": (lambda parts: events(parts[:2] + parts[3:]), "generation"),
    "the last one lost": (lambda parts: events(parts[:-3] + parts[-2:]), "generation"),
    "a cut prompt": (recount, "token_count"),
    "a refusal": (lambda _: Reply({"error": "busy"}, 429), "requests"),
    "an error event": (lambda parts: events([*parts[:3], {"error": "busy"}]), "requests"),
    "text after the end": (lambda parts: events([parts[0], parts[-2], *parts[1:]]), "requests"),
    "a negative count": (lambda parts: events([*parts, {"usage": {"completion_tokens": -1}}]), "requests"),
    "no ending": (lambda parts: events(parts[:-2]), "requests"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_one_wrong_answer_among_the_timed_fails_the_case(project, serve, fault):
    spoil, mode = FAULTS[fault]
    run = project.run([asking("a", serve(WrongOnce, spoil=spoil), benchmark={"iterations": 12, "warmup": 0})])
    assert failed_modes(run, "a") == [mode] and "timed request 6" in run["a"]["message"]
    assert run["a"]["benchmark"]["errors"] == (mode == "requests")


def test_a_metric_judges_each_timed_answer_and_a_near_tie_passes(project, serve):
    lost, timed = FAULTS["a lost event"][0], {"iterations": 8, "warmup": 0}
    labels = [decoders.spell(decoders.answer(prompt, LENGTH)) for prompt in PROMPTS]
    metric = {"reference": None, "labels": labels, "compare": {"mode": "wer", "max": 0}, "benchmark": timed}
    noisy = serve(answer=lambda ids, body: decoders.answer(ids, LENGTH, 0.1 * body.get("stream", False)))
    run = project.run(
        [
            asking("metric", serve(WrongOnce, spoil=lost), **metric),
            asking("near", noisy, benchmark=timed, compare={"mode": "generation", "max_gap": 1.5}),
        ]
    )
    assert run.ends == {"metric": "failed", "near": "passed"}, run.stderr
    assert not run["near"]["checks"][-1]["message"].endswith(": 0")


def test_a_metrics_gate_holds_for_the_worst_answers_to_the_timed_samples_together(project, serve):
    """One word in six is a loss of 17% on its own sample, and of 4% on the four that are timed."""
    texts = [*TEXTS, *(f"t{i} t7" for i in range(12))]
    labels = [" ".join(["t5"] * LENGTH)] * len(texts)
    keys = {"reference": None, "labels": labels, "compare": {"mode": "wer", "max": 0.1}}
    keys["benchmark"] = {"iterations": 4, "warmup": 0}

    def spoiling(prompts):
        return serve(answer=lambda ids, body: [5] * 5 + [6 if body.get("stream") and ids in prompts else 5])

    run = project.run(
        [asking("one", spoiling(PROMPTS[:1]), texts, **keys), asking("all", spoiling(PROMPTS), texts, **keys)]
    )
    assert run.ends == {"one": "passed", "all": "failed"} and "0.1667 on 4 samples" in run["all"]["message"]


def test_samples_that_met_no_load_water_nothing_down(project, serve):
    dataset = {"format": "text", "texts": [f"t{i} t7" for i in range(20)], "batch": 20}
    keys = {"reference": None, "labels": ["t5"] * 20, "compare": {"mode": "wer", "max": 0.3}, "dataset": dataset}
    server = serve(answer=lambda _, body: [6 if body.get("stream") else 5])
    run = project.run([asking("a", server, **keys, benchmark={"iterations": 2, "warmup": 0})])
    assert failed_modes(run, "a") == ["wer"] and run["a"]["benchmark"]["iterations"] == 2


def test_with_no_check_an_answer_that_changes_under_load_is_a_doubt(project, serve):
    lost, keys = FAULTS["a lost event"][0], {"reference": None, "benchmark": {"iterations": 8, "warmup": 0}}
    run = project.run([asking("steady", serve(), **keys), asking("changed", serve(WrongOnce, spoil=lost), **keys)])
    assert run.ends == {"steady": "passed", "changed": "failed"} and failed_modes(run, "changed") == ["doubt"]
    assert "timed request 6" in run["changed"]["message"] and "[uncovered-output]" in run["changed"]["message"]


def test_requests_go_through_the_samples_so_many_at_a_time(project, serve):
    server, texts = serve(think=0.1), [f"t{i} t5" for i in range(12)]
    dataset = {"format": "text", "texts": texts, "batch": 4}
    run = project.run(
        [asking("a", server, dataset=dataset, reference=None, benchmark={"requests": 3, "iterations": 9, "warmup": 1})]
    )
    streamed = [each["prompt"] for each in server.bodies if each.get("stream")]
    assert (set(streamed[:3]), set(streamed[3:]), server.most_in_flight) == (set(texts[9:]), set(texts[:9]), 3)
    figures = run["a"]["benchmark"]
    assert (figures["iterations"], figures["errors"], len(figures["timeline"])) == (
        9,
        0,
        9,
    ) and "peak_rss_mb" not in figures
    assert "no check judges" in run["a"]["notes"][0]


def test_tokens_are_timed_from_the_first_text(project, serve):
    """A role comes at once, and each further event after 50 ms. A sleep is never shorter than asked."""
    paced, whole = (
        serve(pace=0.05),
        serve(complete=lambda _: {"choices": [{"text": " t1 t2"}], "usage": {"completion_tokens": 2}}),
    )
    timed = {"iterations": 2, "warmup": 0}
    cases = {
        "ttft": (paced, {"max_ttft_ms": 45}),
        "tpot": (paced, {"max_tpot_ms": 5}),
        "whole": (whole, {"max_tpot_ms": 9e4}),
    }
    run = project.run(
        [asking(name, x, TEXTS[:1], reference=None, benchmark=timed | gate) for name, (x, gate) in cases.items()]
    )
    assert [failed_modes(run, name) for name in cases] == [["latency"]] * 3
    assert "can't be judged" in run["whole"]["message"]


def test_a_stream_with_no_text_has_no_first_token(project, serve):
    server = serve(answer=lambda _, body: [] if body.get("stream") else [5])
    run = project.run([asking("a", server, reference=None, benchmark={"iterations": 2, "max_ttft_ms": 9e4})])
    assert "`max_ttft_ms` can't be judged" in run["a"]["message"]


def test_a_local_model_has_the_gate_on_later_tokens(project, serve):
    local = asking("a", None, runtime=None, model="reference.onnx", reference=None)
    run = project.run([local | {"name": str(limit), "benchmark": {"max_tpot_ms": limit}} for limit in (1e-6, 1e6)])
    assert list(run.ends.values()) == ["failed", "passed"]


def test_cached_prompts_are_a_doubt_under_a_gate_on_the_first_token(project, serve):
    server = serve(
        count=lambda ids, _: {"prompt_tokens": len(ids), "prompt_tokens_details": {"cached_tokens": len(ids) - 1}}
    )
    run = project.run([asking("gated", server, benchmark={"max_ttft_ms": 9e4}), asking("free", server, benchmark={})])
    assert "[cached-prompts]" in run["gated"]["message"] and run["free"]["status"] == "passed"
    assert run["free"]["benchmark"]["cached_share"] == pytest.approx(7 / 11)


def test_arrivals_are_random_and_have_the_stated_rate():
    arrivals = np.array(list(draw_arrivals(50, 20_000)))
    gaps = np.diff(arrivals)
    assert gaps.min() >= 0 and 399 < arrivals[-1] <= 400 and gaps.std() / gaps.mean() == pytest.approx(1, abs=0.03)


@pytest.mark.heavy
def test_at_a_rate_requests_go_on_while_the_server_stalls(project, serve):
    server = serve(think=2)
    case = asking(
        "a", server, TEXTS[:1], reference=None, benchmark={"rate": 10, "iterations": 10, "warmup": 0}, retries=2
    )
    figures = project.run([case])["a"]["benchmark"]
    assert server.most_in_flight == figures["requests"] == 10 and figures["min_ms"] >= 2000 and figures["rate"] == 10


def test_a_rate_that_we_cant_keep_is_an_error(project, serve):
    run = project.run([asking("a", serve(), reference=None, benchmark={"rate": 1e6, "iterations": 3000, "warmup": 0})])
    assert run.ends == {"a": "run"} and "100 ms late" in run["a"]["message"]


@pytest.mark.grid("requests")
@pytest.mark.parametrize("load", ["alone", "requests", "rate"])
def test_max_ratio_compares_two_servers(project, serve, load):
    quick, slow = serve(), serve(think=0.25)
    timed = {"iterations": 6, "warmup": 0, "max_ratio": 1.5} | {"requests": {"requests": 3}, "rate": {"rate": 5}}.get(
        load, {}
    )
    pairs = {"quicker": (quick, slow), "slower": (slow, quick)}
    run = project.run(
        [
            asking(name, a, TEXTS[:1], reference={"options": b.options}, benchmark=timed, retries=1)
            for name, (a, b) in pairs.items()
        ]
    )
    assert run.ends == {"quicker": "passed", "slower": "failed"} and failed_modes(run, "slower") == ["latency"]
    assert run["quicker"]["benchmark"]["groups"][0]["reference_median_ms"] >= 250


def test_embeddings_that_are_swapped_under_load_fail(project, serve):
    class Racy(StandIn):
        def embed(self, text):
            self.latest = text
            time.sleep(0.02)
            return super().embed(self.latest)

    keys = {"generate": None, "reference": None, "dataset": {"format": "text", "texts": TEXTS}}
    run = project.run(
        [asking(f"{n}", serve(Racy), **keys, benchmark={"requests": n, "iterations": 12}) for n in (1, 4)]
    )
    assert run.ends == {"1": "passed", "4": "failed"} and "against a call made alone" in run["4"]["message"]


@pytest.mark.heavy
@pytest.mark.parametrize("width", [390, 1280])
def test_the_page_plots_latency_over_the_run_and_against_the_load(project, serve, browser, width):
    server = serve(WrongOnce, spoil=FAULTS["a refusal"][0], models=("<b>tiny",))
    timed = {"requests": "${users}", "iterations": 8, "warmup": 0, "percentile": 90}
    run = project.run([asking("a", server, CHATS, matrix={"users": [4, 1, 2]}, benchmark=timed)])
    size = {"viewport": {"width": width, "height": 800}}
    page = visit(browser, run.folder / "summary.html", **size)
    assert page.get_by_role("img", name="Latency against the load").count() == 1 and not what_overflows(page)
    rows = cells_of(page.locator(".table", has_text="By load"))
    assert [row[:2] for row in rows] == [["1", "passed"], ["2", "passed"], ["4", "failed"]]
    case = visit_case(browser, run, "a[users=4]", **size)
    plot = case.get_by_role("img", name="Latency over the run")
    assert Counter(plot.locator("path.whole").get_attribute("d"))["M"] == 7 and plot.locator("path.lost").get_attribute(
        "d"
    )
    assert "<b>tiny" in case.inner_text()
