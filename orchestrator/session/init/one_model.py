"""Write a suite that holds one model against itself."""

from orchestrator.common.wording import to_flow_yaml
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.session.init import made_up_inputs
from orchestrator.session.init.inspected_model import InspectedModel


def render_suite(model: InspectedModel) -> str:
    variant = next(iter(RUNTIMES[str(model.side.runtime)].honest_options), None)
    return "".join(
        [
            model.render_heading(),
            made_up_inputs.render_inputs(made_up_inputs.make_up_inputs(model.required)),
            _CASES,
            _VARIANT.format(options=to_flow_yaml(variant)) if variant else "",
            _NEXT_STEPS,
        ]
    )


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
