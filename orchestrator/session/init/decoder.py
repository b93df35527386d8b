"""Write a suite that holds a language model's cache and padding against itself, and its answers against its source."""

from orchestrator.common.wording import to_flow_yaml
from orchestrator.execution.inspection.trials import MeasureWorthlessKl
from orchestrator.scheduler.pool import WorkerPool
from orchestrator.session.init.encoder_decoder import FirstSources
from orchestrator.session.init.first_limits import choose_kl_limits
from orchestrator.session.init.first_prompts import FirstPrompts
from orchestrator.session.init.inspected_model import InspectedModel
from orchestrator.session.init.made_up_inputs import render_feed
from orchestrator.session.init.trials import try_data


def is_applicable(model: InspectedModel, reference: InspectedModel | None) -> bool:
    sides = [side for side in (model, reference) if side]
    if any(side.has_parts for side in sides) or all(side.has_an_encoder for side in sides):
        return True
    are_decoders = all(side.tokens and not side.has_an_encoder for side in sides)
    return are_decoders and any(side.has_cache for side in sides)


def render_suite(model: InspectedModel, reference: InspectedModel | None, pool: WorkerPool) -> str:
    sides = [model, reference] if reference else [model]
    prompts = FirstSources(sides) if any(side.has_an_encoder for side in sides) else FirstPrompts(sides)
    run = try_data(sides, prompts.offer(pool), pool)
    worthless_kl = run.measure(MeasureWorthlessKl(), pool, reference=run.plan["reference" if reference else "model"])
    against_source, against_itself = (_render_check(limit) for limit in choose_kl_limits(sides, worthless_kl))
    suite = model.render_heading() + run.remarks + run.data.text + render_feed(run.data.feeds[0])
    suite += _CASES.format(check=against_itself)
    if model.quantisation and model.quantisation.is_dynamic:
        suite += _DYNAMIC
    else:
        suite += (_CACHE if model.has_cache else "") + (_PADDING if prompts.can_pad else "")
    if reference:
        runtime = {"runtime": reference.side.runtime} if model.names_runtime or reference.names_runtime else {}
        suite += _SOURCE.format(keys=to_flow_yaml({"model": reference.path, **runtime}), check=against_source)
    return run.require_success(suite + _SCORING * (not model.has_an_encoder) + _TIMING)


def _render_check(limit: float) -> str:
    return f"compare: {to_flow_yaml({'mode': 'kl', 'max_mean': limit})}  # a guess, from the model's precision"


_CASES = """\
  {check}

cases:
  - name: two-runs-agree
    description: The same prompts get the same answers, and no logit is NaN.
    reference: {{}}
"""
_CACHE = """
  - name: the-cache-changes-nothing
    description: Each step gives what it gives when computed from the start.
    reference: {kv_cache: false}
"""
_PADDING = """
  - name: padding-changes-nothing
    description: Each prompt gives the same alone as it does padded, beside a longer one.
    reference: {batch: 1}
"""
_DYNAMIC = """
  # This model is quantised dynamically: its scales depend on all the tokens of a call, so its cache and its padding
  # do change its logits. Check those on the float32 export, with `kv_cache: false` and `batch: 1` in `reference`.
"""
_SOURCE = """
  - name: answers-like-its-source
    reference: {keys}
    {check}
"""
_SCORING = """
  # To score it on a text of your own:
  # - name: predicts-a-text
  #   inputs: null
  #   generate: null
  #   dataset: {format: corpus, file: book.txt, tokenizer: tokenizer.json, limit: 20}
  #   compare: {mode: perplexity, max: 50}
"""
_TIMING = """
  # To gate on speed:
  # - name: fast-enough
  #   compare: null
  #   benchmark: {max_ttft_ms: 1000, min_tokens_per_second: 5}
"""
