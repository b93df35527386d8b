"""Builds a tiny encoder-decoder in Optimum's layouts, with faults to plant, and computes its answers again in numpy."""

import json

import numpy as np
import onnx
from scipy.special import softmax

from decoders import VOCABULARY, rename_ports, save_tokenizer, spell

CONTEXT, WIDTH, START, STEPS = 20, 8, [3], 7
TEXTS = [[5, 14], [2, 9, 9, 17, 3, 8], [11], [20, 1, 6]]
FILES = {"encoder": "encoder_model.onnx", "decoder": "decoder_model.onnx"}
FILES["decoder_with_past"], MERGED = "decoder_with_past_model.onnx", "decoder_model_merged.onnx"
_PORTS = {
    f"{short}_{kind}": f"{long}.0.{attention}.key"
    for short, long in (("past", "past_key_values"), ("present", "present"))
    for kind, attention in (("own", "decoder"), ("cross", "encoder"))
}
_COUNTING = """
    one = Constant<value = int64 {1}>()  zero = Constant<value = int64 {0}>()
    axis = Constant<value_ints = [1]>()  last = Constant<value_ints = [2]>()
    sizes = Shape(input_ids)  new = Gather(sizes, one)
"""
_ENCODER = """
    counted = Range(zero, new, one)  word = Gather(source_words, input_ids)  place = Gather(places, counted)
    x = Add(word, place)  flags = Cast<to = 1>({mask})  real = Unsqueeze(flags, axis)
    sum = MatMul(real, x)  count = ReduceSum(real, last)  mean = Div(sum, count)  mixed = Add(x, mean)
    read = MatMul(mixed, reading)  bent = Tanh(read)  last_hidden_state = MatMul(bent, giving)
    encoder_attentions = Identity(real)
"""
_FIRST = """
    old = Identity(zero)  kept = MatMul(word, keeping)  seen = Identity(kept)
    cross = MatMul(encoder_hidden_states, crossing)  present_cross{suffix} = Unsqueeze(cross, axis)
"""
_LATER = """
    before = Squeeze(past_own, axis)  past_sizes = Shape(before)  old = Gather(past_sizes, one)
    kept = MatMul(word, keeping)  seen = Concat<axis = 1>(before, kept)  cross = Squeeze(past_cross, axis)
"""
_STEP = """
    total = Add(old, new)  counted = Range(old, total, one)  columns = Range(zero, total, one)
    place = Gather(places, counted)  x = Add(word, place)  rows = Unsqueeze(counted, axis)
    is_behind = GreaterOrEqual(rows, columns)  allowed = Cast<to = 1>(is_behind)
    sum = MatMul(allowed, seen)  count = ReduceSum(allowed, axis)  mean = Div(sum, count)  asks = Add(x, mean)
    offers = Transpose<perm = [0, 2, 1]>(cross)  scores = MatMul(asks, offers)
    flags = Cast<to = 1>(encoder_attention_mask)  real = Unsqueeze(flags, axis)  barrier = Log(real)
    masked = Add(scores, barrier)  shares = Softmax(masked)  heard = MatMul(shares, cross)
    mixed = Add(asks, heard)  hidden = Tanh(mixed)  logits{suffix} = MatMul(hidden, head)
    faded = Mul(seen, fade)  present_own{suffix} = Unsqueeze(faded, axis)
"""
_TOKENS = "int64[B, S] input_ids, int64[B, E] encoder_attention_mask"
_STATES = f"float[B, E, {WIDTH}] encoder_hidden_states"
_PAST = f"float[B, 1, P, {WIDTH}] past_own, float[B, 1, C, {WIDTH}] past_cross"


def weights():
    random = np.random.default_rng(11)
    shapes = {"source_words": (VOCABULARY, WIDTH), "words": (VOCABULARY, WIDTH), "places": (CONTEXT, WIDTH)}
    shapes |= dict.fromkeys(["reading", "giving", "keeping", "crossing"], (WIDTH, WIDTH)) | {
        "head": (WIDTH, VOCABULARY)
    }
    return {name: np.float32(random.normal(0, 0.7, shape)) for name, shape in shapes.items()}


def compute_logits(text, ids):
    own = {name: value.astype(float) for name, value in weights().items()}
    x = own["source_words"][text] + own["places"][: len(text)]
    cross = np.tanh((x + x.mean(axis=0)) @ own["reading"]) @ own["giving"] @ own["crossing"]
    means = (own["words"][ids] @ own["keeping"]).cumsum(axis=0) / np.arange(1, len(ids) + 1)[:, None]
    asks = own["words"][ids] + own["places"][: len(ids)] + means
    return np.tanh(asks + softmax(asks @ cross.T, axis=1) @ cross) @ own["head"]


def answer(text, start=START, never=(), not_first=()):
    ids = list(start)
    for step in range(STEPS):
        ranked = np.argsort(-compute_logits(text, ids)[-1]).tolist()
        ids.append(next(token for token in ranked if token not in never and (step or token not in not_first)))
    return ids[len(start) :]


def _declare(suffix, *, is_later, with_cross=True):
    cross = f", float[B, 1, C, {WIDTH}] present_cross{suffix}" * with_cross
    outputs = f"(float[B, S, V] logits{suffix}, float[B, 1, T, {WIDTH}] present_own{suffix}{cross})"
    stand_in = f"present_cross{suffix} = Identity(nothing)" * (is_later and with_cross)
    nodes = (_LATER if is_later else _FIRST) + _STEP
    return f"{outputs} {{ {_COUNTING} word = Gather(words, input_ids) {nodes.format(suffix=suffix)} {stand_in} }}"


def save_part(path, part, *, ignores_mask=False, **values):
    """`part` may also be "merged". `values` replace weights."""
    if part == "encoder":
        nodes = _COUNTING + "shown = Max(attention_mask, one)" * ignores_mask
        nodes += _ENCODER.format(mask="shown" if ignores_mask else "attention_mask")
        outputs = "(float[B, E, W] last_hidden_state, float[B, 1, E] encoder_attentions)"
        text = f"(int64[B, E] input_ids, int64[B, E] attention_mask) => {outputs} {{ {nodes} }}"
    elif part == "merged":
        text = f"""({_TOKENS}, {_STATES}, {_PAST}, bool[1] use_cache_branch)
            => {_declare("", is_later=False).partition("{")[0]} {{
            logits, present_own, present_cross = If(use_cache_branch) <
                then_branch = later () => {_declare("1", is_later=True)},
                else_branch = first () => {_declare("2", is_later=False)}> }}"""
    else:
        is_later = part == "decoder_with_past"
        text = f"({_TOKENS}, {_PAST if is_later else _STATES}) => "
        text += _declare("", is_later=is_later, with_cross=not is_later)
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}')
    constants = {"fade": np.float32(1), "nothing": np.zeros((0, 1, 1, WIDTH), np.float32)}
    for name, value in (weights() | constants | values).items():
        if f" {name})" in text or f"({name}" in text:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value), name))
    for graph in (model.graph, *(x.g for node in model.graph.node for x in node.attribute if x.HasField("g"))):
        for node in graph.node:
            node.name = f"{graph.name}/{node.output[0]}"
    rename_ports(model.graph, _PORTS)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)


def save_export(folder, *, merged=False, config=None, **changes):
    """Return the map of its parts. `changes` has the arguments of `save_part` for each part."""
    files = {"encoder": FILES["encoder"], "decoder": MERGED} if merged else FILES
    for part, name in files.items():
        save_part(folder / name, "merged" if name == MERGED else part, **changes.get(part, {}))
    if config is not None:
        (folder / "generation_config.json").write_text(json.dumps(config))
    return {part: f"{folder.name}/{name}" for part, name in files.items()}


def talk(project, **keys):
    """Return the keys with which a case answers `TEXTS`, three at a time."""
    save_tokenizer(project / "words/tokenizer.json")
    dataset = {"format": "text", "texts": list(map(spell, TEXTS)), "tokenizer": "words", "batch": 3}
    return {"dataset": dataset, "generate": {"max_new_tokens": STEPS, "start": START}, **keys}
