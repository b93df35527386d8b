"""Builds a tiny decoder in the forms that people export, with faults to plant. Its attention is a plain mean."""

import json

import numpy as np
import onnx
import tokenizers
from scipy.special import log_softmax

VOCABULARY, CONTEXT, WIDTH = 24, 48, 6
PAST, PRESENT = "past_key_values.0.key", "present.0.key"
BODY = """
    one = Constant<value = int64 {{1}}>()  zero = Constant<value = int64 {{0}}>()  axis = Constant<value_ints = [1]>()
    last = Constant<value_ints = [2]>()
    sizes = Shape(input_ids)  new = Gather(sizes, one)
    all_sizes = Shape(attention_mask)  total = Gather(all_sizes, one)  old = Sub(total, new)
    counted = Range(old, total, one)  restarted = Range(zero, new, one)  columns = Range(zero, total, one)
    word = Gather(words, input_ids)  moved = Add({positions}, start)  place = Gather(places, moved)
    x = Add(word, place)
    before = Cast<to = 1>({past})  flat = Squeeze(before, axis)  seen = Concat<axis = 1>(flat, x)
    rows = Unsqueeze(counted, axis)  distance = Sub(rows, columns)
    is_behind = GreaterOrEqual(distance, zero)  is_near = Less(distance, window)  may = And(is_behind, is_near)
    allowed = Cast<to = 1>(may)  flags = Cast<to = 1>(attention_mask)  real = Unsqueeze(flags, axis)
    always = Max(real, unit)  weights = Mul(allowed, {visible})
    sum = MatMul(weights, seen)  count = ReduceSum(weights, last)  some = Max(count, unit)  mean = Div(sum, some)
    mixed = Add(x, mean)  hidden = Tanh(mixed)  {logits} = MatMul(hidden, head)
    faded = Mul(seen, fade)  heads = Unsqueeze(faded, axis)  {present} = Cast<to = {cache_type}>(heads)
"""


def weights(noise=0.0):
    random, other = np.random.default_rng(5), np.random.default_rng(6)
    shapes = {"words": (VOCABULARY, WIDTH), "places": (CONTEXT, WIDTH), "head": (WIDTH, VOCABULARY)}
    return {name: np.float32(random.normal(size=x) + noise * other.normal(size=x)) for name, x in shapes.items()}


def log_probabilities(ids, noise=0.0):
    own = {name: value.astype(float) for name, value in weights(noise).items()}
    x = own["words"][ids] + own["places"][: len(ids)]
    return log_softmax(np.tanh(x + x.cumsum(axis=0) / np.arange(1, len(ids) + 1)[:, None]) @ own["head"], axis=1)


def answer(prompt, length, noise=0.0):
    ids = list(prompt)
    while len(ids) < len(prompt) + length:
        ids.append(int(log_probabilities(ids, noise)[-1].argmax()))
    return ids[len(prompt) :]


def save_decoder(
    path,
    *,
    noise=0.0,
    fault=None,
    positions=True,
    cache="float",
    merged=False,
    also="",
    positions_as="position_ids",
    versions=(10, 21),
    **values,
):
    """`fault` is cache, positions or padding. `also` declares a further input; `values` replace weights."""
    cache_type = getattr(onnx.TensorProto, (cache or "float").upper())

    def body(past, suffix=""):
        return BODY.format(
            positions="restarted" if fault == "positions" else "position_ids" if positions else "counted",
            visible="always" if fault == "padding" else "real",
            past=past,
            logits=f"logits{suffix}",
            present=f"present{suffix}",
            cache_type=cache_type,
        )

    def outputs(suffix=""):
        logits = f"float[B, S, {VOCABULARY}] logits{suffix}"
        return f"({logits}, {cache}[B, 1, T, {WIDTH}] present{suffix})" if cache else f"({logits})"

    empty = f"""
        batch = Shape<end = 1>(input_ids)  rest = Constant<value_ints = [1, 0, {WIDTH}]>()
        shape = Concat<axis = 0>(batch, rest)  nothing = ConstantOfShape(shape)"""
    nodes = body("past") if cache else empty + body("nothing")
    if merged:
        nodes = f"""logits, present = If(use_cache_branch) <
            then_branch = later () => {outputs("1")} {{ {body("past", "1")} }},
            else_branch = first () => {outputs("2")} {{ {empty} {body("nothing", "2")} }}>"""
    inputs = ["int64[B, S] input_ids", "int64[B, T] attention_mask", positions and "int64[B, S] position_ids"]
    inputs += [cache and f"{cache}[B, 1, P, {WIDTH}] past", merged and "bool[1] use_cache_branch", also]
    text = f"g ({', '.join(filter(None, inputs))}) => {outputs()} {{ {nodes} }}"
    model = onnx.parser.parse_model(f'<ir_version: {versions[0]}, opset_import: ["" : {versions[1]}]> {text}')
    constants = {
        "start": np.int64(0),
        "window": np.int64(CONTEXT),
        "unit": np.float32(1),
        "fade": np.float32(0.5 if fault == "cache" else 1),
    }
    for name, value in (weights(noise) | constants | values).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value), name))
    rename_ports(model.graph, {"past": PAST, "present": PRESENT, "position_ids": positions_as})
    onnx.save(model, path)
    return path.name


def rename_ports(graph, names):
    for port in (*graph.input, *graph.output):
        port.name = names.get(port.name, port.name)
    for node in graph.node:
        node.input[:], node.output[:] = ([names.get(x, x) for x in side] for side in (node.input, node.output))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename_ports(attribute.g, names)


def save_stateful(source, path):
    """Save a decoder as OpenVINO's exporter leaves one: the cache is a variable that `beam_idx` reorders."""
    import openvino as ov
    from openvino import opset13 as ops
    from openvino._offline_transformations import apply_make_stateful_transformation

    model = ov.Core().read_model(source)
    beams = ops.parameter([-1], np.int32, name="beam_idx")
    beams.output(0).set_names({"beam_idx"})
    model.add_parameters([beams])
    pairs = {x.any_name: x.any_name.replace("past_key_values", "present") for x in model.inputs if "past" in x.any_name}
    for name in pairs:
        readers = model.input(name).get_target_inputs()
        reordered = ops.gather(model.input(name), beams, 0)
        for reader in readers:
            reader.replace_source_output(reordered.output(0))
    model.validate_nodes_and_infer_types()
    apply_make_stateful_transformation(model, pairs)
    ov.save_model(model, path, compress_to_fp16=False)
    return path.name


def spell(ids):
    return " ".join(f"t{each}" for each in ids)


def save_tokenizer(path, size=VOCABULARY, end=None):
    path.parent.mkdir(exist_ok=True)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"t{i}": i for i in range(size)}, unk_token="t0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(path))
    if end is not None:
        path.with_name("tokenizer_config.json").write_text(json.dumps({"eos_token": {"content": f"t{end}"}}))
    return str(path)
