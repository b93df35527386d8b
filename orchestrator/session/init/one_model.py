"""Write a suite that holds one model against itself."""

import itertools
import textwrap

from orchestrator.common.wording import to_flow_yaml
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.scheduler.pool import WorkerPool
from orchestrator.session.init import first_sweep
from orchestrator.session.init.first_data import FirstData, offer_processed_data
from orchestrator.session.init.first_limits import choose_checks, choose_sweep_checks
from orchestrator.session.init.inspected_model import InspectedModel
from orchestrator.session.init.made_up_inputs import list_row_counts, make_up_inputs, render_feed
from orchestrator.session.init.trials import FirstRun, try_data


def render_suite(model: InspectedModel, pool: WorkerPool) -> str:
    inputs = (make_up_inputs(model.required, [model], rows) for rows in list_row_counts([model]))
    made_up = (FirstData.of_inputs(each, [{}]) for each in inputs)
    run = try_data([model], itertools.chain(offer_processed_data([model], pool), made_up), pool)
    data = run.remarks + run.data.text + render_feed(run.data.feeds[0])
    return run.require_success(
        model.render_heading() + data + _CASES + _render_variants(model, run, pool) + _NEXT_STEPS
    )


def _render_variants(model: InspectedModel, run: FirstRun, pool: WorkerPool) -> str:
    """Hold the model against itself without optimisations, if its runtime has any, and then in other shapes."""
    variant, keys = "", "reference: {}\ncompare: tolerance\n"
    if options := next(iter(RUNTIMES[str(model.side.runtime)].honest_options), None):
        reference = run.plan["model"].model_copy(update={"options": options})
        measured = run.measure_outputs([model], pool, reference=reference)
        keys, checks = f"reference: {to_flow_yaml({'options': options})}\n", choose_checks(measured, [model])
        variant = _VARIANT + textwrap.indent(keys + checks, "    ")
        keys += choose_sweep_checks(measured, [model], hides_overflows=model.hides_overflows) or checks
    if run.fault or not (run.data.inputs or model.is_float32):
        return variant
    data = run.data if run.data.inputs else FirstData.of_inputs(make_up_inputs(model.required, [model]), [{}])
    keys += "" if run.data.inputs else "dataset: null\nfeed: null\n"
    return variant + first_sweep.render_case("works-in-other-shapes", data, [model], keys, pool)


_CASES = """
cases:
  - name: two-runs-agree
    description: The same inputs give the same outputs, and none of them is NaN.
    reference: {}
    compare: tolerance
"""
_VARIANT = """
  - name: optimisations-keep-the-outputs
"""
_NEXT_STEPS = """
  # To catch any later change, uncomment this and store today's outputs with `orchestrator record FILE`.
  # - name: matches-recorded-outputs
  #   expected: golden/outputs.npz
  #   compare: {mode: tolerance, atol: 1e-4, rtol: 1e-4}

  # To gate on speed:
  # - name: fast-enough
  #   benchmark: {iterations: 100, max_latency_ms: 1000}
"""
