"""Write a suite that holds a decoder's cache and padding against itself, and its answers against its source."""

from orchestrator.common.wording import to_flow_yaml
from orchestrator.session.init.inspected_model import InspectedModel
from orchestrator.session.init.made_up_inputs import make_up_inputs, render_block

_PROMPT_LENGTHS = 6, 3
_NEW_TOKENS = 8
_LIKELY_IDS = 16


def is_applicable(model: InspectedModel, reference: InspectedModel | None) -> bool:
    sides = [side.tokens for side in (model, reference) if side]
    return all(sides) and any(side and side.has_cache for side in sides)


def render_suite(model: InspectedModel, reference: InspectedModel | None) -> str:
    sides = [side.tokens for side in (model, reference) if side and side.tokens]
    context = min(side.context or 2**31 for side in sides)
    longest = min(max(_PROMPT_LENGTHS), max(context // 2, 1))
    vocabulary = min((side.vocabulary for side in sides if side.vocabulary), default=_LIKELY_IDS)
    models = filter(None, (model, reference))
    others = [x for each in models for x in each.inputs if each.tokens and x.name in each.tokens.other_inputs]
    fixed_rows = next(filter(None, (side.fixed_rows for side in sides)), None)
    can_pad = all(side.takes_padding for side in sides) and not (others or fixed_rows)
    rows = len(_PROMPT_LENGTHS) if can_pad else fixed_rows or 1
    inputs = {"input_ids": [[(7 * i + 3 * row + 1) % vocabulary for i in range(longest)] for row in range(rows)]}
    if can_pad:
        inputs["attention_mask"] = [[int(i >= longest - length) for i in range(longest)] for length in _PROMPT_LENGTHS]
    entries: dict[str, tuple[object, str]] = {name: (table, "") for name, table in inputs.items()}
    entries |= {name: (each.spec, "a guess") for name, each in make_up_inputs(others).items()}
    suite = model.render_heading() + _REAL_PROMPTS + render_block("inputs", entries)
    suite += f"  generate: {{max_new_tokens: {min(_NEW_TOKENS, context - longest)}}}\n{_CASES}"
    if sides[0].scales_by_batch:
        suite += _DYNAMIC
    else:
        suite += (_CACHE if sides[0].has_cache else "") + (_PADDING if can_pad else "")
    if reference:
        runtime = {"runtime": reference.side.runtime} if model.names_runtime or reference.names_runtime else {}
        suite += _SOURCE.format(keys=to_flow_yaml({"model": reference.path, **runtime}))
    return suite + _NEXT_STEPS


_REAL_PROMPTS = """\
  # Made-up token ids are a start. Real prompts find more: in place of `inputs`,
  # dataset: {format: text, file: prompts.tsv, column: prompt, tokenizer: tokenizer.json, batch: 2}
"""
_CASES = """\
  compare: {mode: kl, max_mean: 0.005}  # a guess, with room for quantised arithmetic; float32 keeps within 1e-6

cases:
  - name: two-runs-agree
    description: The same prompts get the same answers, and no logit is NaN.
    reference: {}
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
    compare: {{mode: kl, max_mean: 0.05}}  # a guess: 8-bit weights stay far below it, and 4-bit ones may not
"""
_NEXT_STEPS = """
  # To score it on a text of your own:
  # - name: predicts-a-text
  #   inputs: null
  #   generate: null
  #   dataset: {format: corpus, file: book.txt, tokenizer: tokenizer.json, limit: 20}
  #   compare: {mode: perplexity, max: 50}

  # To gate on speed:
  # - name: fast-enough
  #   compare: null
  #   benchmark: {max_ttft_ms: 1000, min_tokens_per_second: 5}
"""
