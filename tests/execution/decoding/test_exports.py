"""Decoders in the forms that today's exporters give them."""

import json
import sys

import numpy as np
import onnx
import pytest
import tokenizers

from decoders import VOCABULARY, WIDTH, answer, save_decoder, save_tokenizer, spell

PROMPTS, STEPS, HEAD = [[5], [2, 9, 9, 17, 3], [11, 4], [20, 1]], 6, 16
END = 7
TABLE = {"format": "text", "texts": list(map(spell, PROMPTS)), "tokenizer": "tokenizer.json", "batch": 4}
TALK = {"dataset": TABLE, "generate": {"max_new_tokens": STEPS}}
READ = {"dataset": {"format": "corpus", "file": "book.txt", "tokenizer": "tokenizer.json", "window": 9, "batch": 2}}
RIGHT = {"expected": {"tokens": [answer(prompt, STEPS) for prompt in PROMPTS]}}
CLOSE = {"compare": {"mode": "kl", "max": 1e-6}}
SAME_AS_PLAIN = {"reference": {"model": "plain.onnx"}, **CLOSE}


@pytest.fixture
def project(project):
    save_tokenizer(project / "tokenizer.json")
    save_decoder(project / "plain.onnx")
    project.write("book.txt", spell(range(VOCABULARY)))
    return project


def save_edited(path, nodes="", inputs=(), outputs=(), edit=None):
    """Save the plain decoder with more nodes, which make `logits` of `raw`. Each port is (name, type, shape)."""
    save_decoder(path)
    model = onnx.load(path)
    graph = model.graph
    if nodes:
        next(node for node in graph.node if "logits" in node.output).output[0] = "raw"
        graph.node.extend(onnx.parser.parse_graph(f"g () => () {{ {nodes} }}").node)
        graph.output[0].type.tensor_type.shape.dim[1].dim_param = "kept"
    graph.input.extend(onnx.helper.make_tensor_value_info(*each) for each in inputs)
    graph.output.extend(onnx.helper.make_tensor_value_info(*each) for each in outputs)
    if edit:
        edit(graph)
    onnx.save(model, path)
    return path.name


def save_hybrid(path, past, present, after="Slice(joined, minus, far, axis)"):
    """Each token's logits also depend on the token before, which a state of one row carries to the next call."""
    nodes = f"""
        minus = Constant<value_ints = [-1]>()  far = Constant<value_ints = [999]>()  from = Constant<value_ints = [0]>()
        joined = Concat<axis = 1>("{past}", word)  earlier = Slice(joined, from, minus, axis)  "{present}" = {after}
        echo = MatMul(earlier, head)  logits = Add(raw, echo)"""
    return save_edited(path, nodes, [(past, 1, ["B", 1, WIDTH])], [(present, 1, ["B", 1, WIDTH])])


def save_grouped(
    folder,
    count="ReduceSum<keepdims = 0>(attention_mask, axis)",
    head_size=HEAD,
    sliding="",
    vocabulary=VOCABULARY,
    **settings,
):
    """Save a decoder as onnxruntime-genai does, with GroupQueryAttention, and with its head size beside it."""
    cache = "float[batch_size, 1, {}_sequence_length, kv_cache_dim]"
    past, present = ([f'"{x}.0.{part}"' for part in ("key", "value")] for x in ("past_key_values", "present"))
    text = f"""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g (int64[batch_size, S] input_ids, int64[batch_size, T] attention_mask,
           {", ".join(f"{cache.format('past')} {x}" for x in past)})
        => (float[batch_size, S, {vocabulary}] logits, {", ".join(f"{cache.format('total')} {x}" for x in present)}) {{
            one = Constant<value = int64 {{1}}>()  axis = Constant<value_ints = [1]>()
            same = Max(attention_mask, one)  counts = {count}  ends = Sub(counts, one)  last = Cast<to = 6>(ends)
            sizes = Shape(attention_mask)  width = Gather(sizes, one)  total = Cast<to = 6>(width)
            x = Gather(words, input_ids)  k = MatMul(x, keys)
            mixed, {", ".join(present)} = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1,
                do_rotary = 1{sliding}>(x, k, x, {", ".join(past)}, last, total, cos, sin)
            both = Add(x, mixed)  logits = MatMul(both, head) }}"""
    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    angles = np.arange(32)[:, None] / 2 ** np.arange(HEAD // 2)
    shapes = {"words": (vocabulary, HEAD), "keys": (HEAD, HEAD), "head": (HEAD, vocabulary)}
    values = {name: random.normal(0, 0.5, x) for name, x in shapes.items()} | {
        "cos": np.cos(angles),
        "sin": np.sin(angles),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(x), name) for name, x in values.items())
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    model = {"context_length": 32, "eos_token_id": END, "decoder": {"head_size": head_size, **settings}}
    (folder / "genai_config.json").write_text(json.dumps({"model": model}))
    return f"{folder.name}/model.onnx"


def test_grouped_attention_is_padded_on_the_right(project):
    alone = {**TALK, "reference": {"batch": 1, "runtime": "onnxruntime"}, **CLOSE}
    project.write("left/tokenizer_config.json", '{"padding_side": "left"}')
    on_left = TABLE | {"tokenizer": save_tokenizer(project / "left/tokenizer.json")}
    cases = {
        "padding": alone,
        "uncached": alone | {"kv_cache": False, "reference": {"batch": 1, "kv_cache": True}},
        "openvino": alone | {"runtime": "openvino"},
        "far": alone | {"environment": {"python": sys.executable}},
        "timed": {**alone, "benchmark": {"iterations": 2}},
        "corpus": {**READ, "reference": {"batch": 1}, **CLOSE},
        "counts padding": alone | {"model": save_grouped(project / "bad", "ReduceSum<keepdims = 0>(same, axis)")},
        "no head size": alone | {"model": save_grouped(project / "bare", head_size=None)},
        "too long": alone | {"generate": {"max_new_tokens": 40}},
        "one call": {"dataset": on_left, "reference": {"batch": 1}, **CLOSE},
    }
    defaults = {"model": save_grouped(project / "good")}
    run = project.run(
        {"defaults": defaults, "cases": [{"name": name, **keys} for name, keys in cases.items()]}, "-j", 1
    )
    assert list(run.ends.values()) == [*["passed"] * 6, "failed", *["data"] * 3], run.stdout
    for name, words in {
        "no head size": "genai_config.json",
        "too long": "context of 32",
        "one call": "batch: 1",
    }.items():
        assert words in run[name]["message"]


@pytest.mark.grid("onnxruntime")
@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_cache_that_holds_only_a_window_gives_what_a_whole_one_does(project, runtime):
    whole = save_grouped(project / "whole", sliding=", local_window_size = 3")
    window = {"window_size": 3, "layers": [0]}
    small = ", local_window_size = 3, sliding_window_cache = 1"
    model = save_grouped(project / "small", sliding=small, sliding_window=window)
    case = {"model": model, "runtime": runtime, "reference": {"model": whole, "runtime": "onnxruntime"}, **CLOSE}
    sizes = {"talks": (TALK, 1 if runtime == "openvino" else 4), "reads": (READ, 1), "padded": (READ, 4)}
    cases = [case | x | {"name": name, "dataset": x["dataset"] | {"batch": n}} for name, (x, n) in sizes.items()]
    run = project.run(cases, "-j", 1)
    assert run.ends == {"talks": "passed", "reads": "passed", "padded": "data"}, run.stdout


def test_the_tokenizer_beside_an_export_is_held_against_the_datasets(project):
    template = "t1 {{ messages[-1].content }}"
    save_tokenizer(project / "tokenizer.json", end=END)
    project.write("chat_template.jinja", template)
    faults = {"": {}, "the dataset's gives": {"size": 5}, "it writes": {"template": f"t2 {template}"}}
    cases = []
    for i, (words, fault) in enumerate(faults.items()):
        model = save_grouped(project / str(i))
        save_tokenizer(project / f"{i}/tokenizer.json", fault.get("size", VOCABULARY))
        project.write(f"{i}/chat_template.jinja", fault.get("template", template))
        cases.append({"name": str(i), "model": model, "description": words})
    save_tokenizer(project / "other/tokenizer.json", end=END + 1)
    other = TABLE | {"tokenizer": "other"}
    cases.append({"name": "end", "model": "0/model.onnx", "dataset": other, "description": "would talk on"})
    defaults = {**TALK, "dataset": TABLE | {"chat": True}, "reference": {}, **CLOSE}
    run = project.run({"defaults": defaults, "cases": cases}, "-j", 1)
    assert list(run.ends.values()) == ["passed", *["failed"] * 3], run.stdout
    assert all(case["description"] in run[case["name"]]["message"] for case in cases[1:]), run.stdout


def test_what_could_not_be_tested_of_an_export_is_no_pass(project):
    damaged = save_grouped(project / "damaged")
    project.write("damaged/genai_config.json", "{")
    cases = [
        {"name": "padding", "model": save_grouped(project / "a"), "runtime": "openvino", "reference": {"batch": 1}},
        {"name": "settings", "model": damaged, "reference": {}},
    ]
    run = project.run({"defaults": {**TALK, **CLOSE}, "cases": cases}, "-j", 1)
    assert run.ends == {"padding": "data", "settings": "data"}, run.stdout
    assert "nothing to test" in run["padding"]["message"] and "is not JSON" in run["settings"]["message"]


def test_an_exports_tokenizer_must_agree_beyond_the_prompts_and_on_spaces(project):
    def save_letters(path, normalizer=None, strips=False):
        letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({x: i for i, x in enumerate(["<e>", *letters])}, []))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = tokenizers.decoders.ByteLevel()
        tokenizer.add_special_tokens([tokenizers.AddedToken("<e>", rstrip=strips)])
        tokenizer.normalizer = normalizer
        tokenizer.save(str(project / path))

    save_letters("tokenizer.json")
    project.write("generation_config.json", json.dumps({"eos_token_id": END}))
    faults = {"right": {}, "lowers": {"normalizer": tokenizers.normalizers.Lowercase()}, "strips": {"strips": True}}
    for name, fault in faults.items():
        save_grouped(project / name, vocabulary=257)
        save_letters(f"{name}/tokenizer.json", **fault)
    talk = TALK | {"dataset": TABLE | {"texts": ["ab<e> ba"]}, "reference": {}, **CLOSE}
    run = project.run([{"name": name, "model": f"{name}/model.onnx", **talk} for name in faults], "-j", 1)
    assert run.ends == {"right": "passed", "lowers": "failed", "strips": "failed"}, run.stdout


def test_a_state_beside_the_cache_is_carried(project):
    pairs = [("past.1.conv", "present.1.conv"), ("past_ssm.1", "present_ssm.1")]
    pairs += [("cache_params.past.conv.1", "cache_params.present.conv.1"), ("past_key_values.1.conv", "present.1.conv")]
    cases = [{"name": past, "model": save_hybrid(project / f"{past}.onnx", past, present)} for past, present in pairs]
    cases.append({"name": "stuck", "model": save_hybrid(project / "stuck.onnx", *pairs[0], 'Identity("past.1.conv")')})
    zeros = {"input_ids": [[1, 2]], "memory": {"fill": 0, "shape": [1, 1, WIDTH]}}
    unknown = save_hybrid(project / "unknown.onnx", "memory", "present_memory")
    cases.append({"name": "lost", "model": unknown, "dataset": None, "inputs": zeros})
    run = project.run({"defaults": {**TALK, "reference": {"kv_cache": False}, **CLOSE}, "cases": cases}, "-j", 1)
    assert list(run.ends.values()) == [*["passed"] * 4, "failed", "data"], run.stdout
    assert "'present_memory' goes to no input" in run["lost"]["message"]


def test_a_count_of_logits_and_positions_in_three_axes_are_supplied(project):
    keep = """far = Constant<value_ints = [999]>()  kept = Reshape(num_logits_to_keep, axis)  from = Neg(kept)
        logits = Slice(raw, from, far, axis)"""

    def take_three(graph):
        port = next(each for each in graph.input if each.name == "position_ids")
        port.CopyFrom(onnx.helper.make_tensor_value_info("position_ids", 7, [3, "B", "S"]))
        next(node for node in graph.node if "position_ids" in node.input).input[0] = "lowest"
        nodes = "across = Constant<value_ints = [0]>()  lowest = ReduceMin<keepdims = 0>(position_ids, across)"
        for node in reversed(onnx.parser.parse_graph(f"g () => () {{ {nodes} }}").node):
            graph.node.insert(0, node)

    models = [save_edited(project / f"{len(x)}.onnx", keep, [("num_logits_to_keep", 7, x)]) for x in ([], [1])]
    models.append(save_edited(project / "three.onnx", edit=take_three))
    cases = [
        {"name": "talks", **TALK, **RIGHT, "benchmark": {"iterations": 2}},
        {"name": "reads", **READ, **SAME_AS_PLAIN},
    ]
    run = project.run([case | {"matrix": {"model": models}} for case in cases], "-j", 1)
    assert list(run.ends.values()) == ["passed"] * 6, run.stdout


def test_logits_for_only_the_last_token_serve_only_to_generate(project):
    nodes = """from = Constant<value_ints = [-1]>()  far = Constant<value_ints = [999]>()
        logits = Slice(raw, from, far, axis)"""
    cases = [{"name": "talks", **TALK, **RIGHT}, {"name": "reads", **READ, "reference": {}, **CLOSE}]
    run = project.run({"defaults": {"model": save_edited(project / "last.onnx", nodes)}, "cases": cases}, "-j", 1)
    assert run.ends == {"talks": "passed", "reads": "data"}
    assert "only the last of 9 tokens" in run["reads"]["message"]


def test_a_cache_that_counts_heads_with_its_texts_is_refused(project):
    def rename(graph):
        graph.input[3].type.tensor_type.shape.dim[0].dim_param = "batch_size x num_heads"

    run = project.run([{"name": "a", "model": save_edited(project / "bloom.onnx", edit=rename), **TALK, **RIGHT}])
    assert "counts heads or pages" in run["a"]["message"]


def test_scaled_positions_stretch_the_context(project):
    def run_with(**config):
        (project / "good/config.json").write_text(json.dumps({"max_position_embeddings": 8, **config}))
        return project.run([{"name": "a", "model": model, **READ, "reference": {"batch": 1}, **CLOSE}]).ends["a"]

    model = save_grouped(project / "good")
    project.write("good/genai_config.json", json.dumps({"model": {"decoder": {"head_size": HEAD}}}))
    assert (run_with(), run_with(rope_scaling={"type": "yarn", "factor": 2.0})) == ("data", "passed")
