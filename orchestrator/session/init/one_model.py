"""Write a suite that holds one model against itself."""

from orchestrator.common.wording import to_flow_yaml
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.session.init.inspected_model import InspectedModel
from orchestrator.session.init.made_up_inputs import make_up_inputs, render_inputs


def render_suite(model: InspectedModel) -> str:
    variant = next(iter(RUNTIMES[str(model.side.runtime)].honest_options), None)
    inputs = render_inputs(make_up_inputs(model.required))
    cases = _CASES + (_VARIANT.format(options=to_flow_yaml(variant)) if variant else "")
    return model.render_heading() + inputs + cases + _NEXT_STEPS


_CASES = """
cases:
  - name: two-runs-agree
    description: The same inputs give the same outputs, and none of them is NaN.
    reference: {}
    compare: tolerance
"""
_VARIANT = """
  - name: optimisations-keep-the-outputs
    reference: {{options: {options}}}
    compare: {{mode: tolerance, atol: 1e-3, rtol: 1e-3}}  # `orchestrator calibrate` measures a tighter bound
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
