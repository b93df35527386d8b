"""What is particular to a GGUF: its own tokenizer, its parts, and the room that llama.cpp allocates."""

import json
import sys

import numpy as np
import pytest
import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

from far_ends import hiding

pytestmark = pytest.mark.heavy

BOOK = "It's 12345 apples, and they've 67890 pears.\n\n    Café prices rose… to 12345 € in 67890 shops. " * 6
SPECIAL = ["<s>", "</s>", "<user>", "<turn>"]
BOS, EOS, TURN = 0, 1, 3
CLOSE = {"mode": "kl", "max": 1e-6}


def save_checkpoint(folder, size, **keys):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(vocab_size=size, num_hidden_layers=1, initializer_range=0.2, **sizes, **keys)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    (folder / "generation_config.json").unlink()


@pytest.fixture(scope="module")
def convert(module_project):
    """Saves a checkpoint with a byte-level tokenizer, and returns a function that converts it."""
    from gguf_models import describe_tokenizer, save_gguf

    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator([BOOK], trainers.BpeTrainer(special_tokens=SPECIAL, initial_alphabet=alphabet))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    folder = module_project / "llama"
    save_checkpoint(folder, tokenizer.get_vocab_size(), bos_token_id=BOS, eos_token_id=EOS)
    tokenizer.save(str(folder / "tokenizer.json"))
    module_project.write("llama/tokenizer_config.json", json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    module_project.write("llama/chat_template.jinja", "<s><user>{{ messages[0].content }}<turn>")
    module_project.write("book.txt", BOOK)
    prompts = {"plain": ["It's 67890 pears", " Café ☕"], "marked": ["<s><user>apples<turn>\n"], "bland": ["apples"]}
    for name, texts in prompts.items():
        module_project.write(f"{name}.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in texts))

    def save(name, parts=0, **changes):
        described = describe_tokenizer(folder, "gpt-2") | changes
        save_gguf(folder, module_project / f"{name}.gguf", tokenizer=described, tensors_per_part=parts)
        return f"{name}.gguf"

    return save


def reading(name, model, texts="plain", folder="llama", **keys):
    data = {"format": "corpus", "file": "book.txt", "window": 7, "batch": 8}
    if texts != "book":
        data = {"format": "text", "file": f"{texts}.jsonl", "column": "text"}
    case = {"name": name, "model": model, "reference": {}, "compare": CLOSE}
    return case | keys | {"dataset": data | {"tokenizer": f"{folder}/tokenizer.json"} | keys.get("dataset", {})}


TALKING, CHAT = {"generate": {"max_new_tokens": 3}}, {"chat": True}


def test_a_right_conversion_passes_with_no_warning(module_project, convert):
    right, far = convert("right"), {"environment": {"launch": hiding(module_project.root), "python": sys.executable}}
    cases = [reading(texts, right, texts) for texts in ("plain", "marked", "book")]
    cases += [reading("talks", right, "marked", **TALKING), reading("far", right, **TALKING, **far)]
    cases += [reading(key, right, dataset={key: x}) for key, x in {"chat": True, "special_tokens": False}.items()]
    cases += [reading("cut", right, dataset={"max_length": 3}, allow_warnings=["cut-text"])]
    cases += [reading("no bos", convert("lean", chat_template="<user>{{ messages[0].content }}<turn>"), dataset=CHAT)]
    run = module_project.run(cases, "-j", 1, "--strict")
    assert run.code == 0, run.stdout


def test_each_fault_of_its_tokenizer_is_red_and_named(module_project, convert):
    from gguf_models import describe_tokenizer

    right = describe_tokenizer(module_project / "llama", "gpt-2")
    far = {"environment": {"launch": hiding(module_project.root), "python": sys.executable}}
    pre, unmarked = convert("pre", tokenizer_pre="llama-bpe"), [1] * len(right["token_types"])
    cases = [
        reading("""in "It's 67890 pears", from token 2 on it gives""", pre),
        reading("`tokenizer.ggml.pre`", pre, "book"),
        reading("1234567", pre, "bland"),
        reading("convert it again", pre, **TALKING, **far),
        reading("merges", convert("merges", token_merges=right["token_merges"][:-9]), "book"),
        reading("the dataset's gives", convert("unmarked", token_types=unmarked), "marked"),
        reading("<s><user>It's", "unmarked.gguf", dataset={"chat": True}),
        reading("it adds nothing to each text", convert("no-bos", add_bos_token=False), **TALKING),
        reading("it adds [2 '<user>']", convert("other-bos", bos_token_id=2)),
        reading("it writes '[INST]", convert("inst", chat_template="[INST]{{ messages[0].content }}"), dataset=CHAT),
        reading("it has no chat template", convert("mute", chat_template=None), dataset=CHAT),
        reading("it would break off", convert("hasty", eot_token_id=right["token_list"].index("a")), **TALKING),
    ]
    cases = [case | {"name": str(i), "description": case["name"]} for i, case in enumerate(cases)]
    run = module_project.run([*cases, reading("allowed", pre, allow_warnings=["own-tokenizer"])], "-j", 1)
    assert list(run.ends.values()) == [*["failed"] * len(cases), "passed"], run.stdout
    for case in cases:
        assert case["description"] in run[case["name"]]["message"]


def test_it_must_stop_where_the_checkpoint_does(module_project, convert):
    module_project.write("turns/tokenizer.json", (module_project / "llama/tokenizer.json").read_bytes())
    module_project.write("turns/tokenizer_config.json", json.dumps({"bos_token": "<s>", "eos_token": "<turn>"}))
    deaf = convert("deaf")
    cases = [
        reading("talks on", deaf, folder="turns", **TALKING),
        reading("stops", convert("hearing", eot_token_id=TURN), folder="turns", **TALKING),
        reading("own stop", deaf, folder="turns", generate={"max_new_tokens": 3, "stop": ["<turn>"]}),
    ]
    run = module_project.run(cases, "-j", 1)
    assert run.ends == {"talks on": "failed", "stops": "passed", "own stop": "passed"}, run.stdout
    assert "ends an answer at [3 '<turn>']" in run["talks on"]["message"]


def test_one_of_several_end_tokens_counts_once_an_answer_ends_at_it(module_project, convert):
    module_project.write("several/tokenizer.json", (module_project / "llama/tokenizer.json").read_bytes())
    size, ends = tokenizers.Tokenizer.from_file(str(module_project / "llama/tokenizer.json")).get_vocab_size(), []
    for listed in ([EOS, TURN], list(range(size))):
        module_project.write("several/generation_config.json", json.dumps({"eos_token_id": listed}))
        case = reading("a", convert("deaf"), folder="several", **TALKING, allow_warnings=["empty-output"])
        ends.append("would talk on" in module_project.run([case])["a"]["message"])
    assert ends == [False, True]


def test_sentencepieces_space_after_a_special_token_is_only_a_warning(module_project, convert):
    from gguf_models import save_gguf

    names = [*SPECIAL, *(f"<0x{i:02X}>" for i in range(256)), "▁", "a", "p", "▁a", "ap"]
    merges = [("▁", "a"), ("a", "p")]
    tokenizer = tokenizers.Tokenizer(models.BPE({x: i for i, x in enumerate(names)}, merges, byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    spelling = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)
    tokenizer.decoder = decoders.Sequence(list(spelling))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    save_checkpoint(module_project / "pieces", len(names))
    tokenizer.save(str(module_project / "pieces/tokenizer.json"))
    own = {"tokenizer_model": "llama", "token_list": names, "token_types": [3] * 4 + [6] * 256 + [1] * 5}
    own |= {"token_scores": [-float(i) for i in range(len(names))], "bos_token_id": BOS, "eos_token_id": EOS}
    for name, has_prefix in {"pieces": True, "no-prefix": False}.items():
        described = own | {"add_space_prefix": has_prefix}
        save_gguf(module_project / "pieces", module_project / f"{name}.gguf", tokenizer=described)
    cases = [reading(texts, "pieces.gguf", texts, "pieces") for texts in ("bland", "book", "marked")]
    run = module_project.run([*cases, reading("wrong", "no-prefix.gguf", "bland", "pieces")], "-j", 1)
    assert list(run.ends.values()) == ["passed", "passed", "passed", "failed"], run.stdout
    assert ["own-tokenizer" in str(run[case["name"]]["warnings"]) for case in cases] == [False, False, True]


def test_all_parts_of_a_split_model_travel_and_count(module_project, convert):
    convert("split", parts=5)
    first, second, last = sorted(path.name for path in module_project.root.glob("split-*"))
    far = {"environment": {"launch": hiding(module_project.root), "python": sys.executable}}
    whole = {"reference": {"model": convert("whole")}}
    run = module_project.run([reading("far", first, **far, **whole), reading("second", second)], "-j", 1)
    assert run.ends == {"far": "passed", "second": "load"}, run.stdout
    assert f"its first part, {first}" in run["second"]["message"]

    digest = run["far"]["digests"]["model"]
    module_project.write(last, (module_project / last).read_bytes()[:-4] + np.float32(7).tobytes())
    assert module_project.run([reading("far", first, **far, **whole)])["far"]["digests"]["model"] != digest
    (module_project / last).unlink()
    assert f"its part {last}" in module_project.run([reading("a", first)])["a"]["message"]


def test_the_room_decides_longropes_factors_and_no_earlier_batch_does(module_project, convert):
    from gguf_models import save_gguf

    save_checkpoint(module_project / "long", 400, max_position_embeddings=1024)
    save_gguf(module_project / "long", module_project / "long.gguf", long_rope_from=256)
    module_project.write("lengths.jsonl", "".join(json.dumps({"text": "a " * n}) + "\n" for n in (300, 5)))
    talking = {"texts": "lengths", "generate": {"max_new_tokens": 3, "stop": []}, "model": "long.gguf"}
    cases = [
        reading("short", **talking | {"texts": "bland"}, reference={"options": {"context": 256}}),
        reading("deployed", **talking | {"texts": "bland"}, options={"context": 1024}, reference={"options": {}}),
        reading("too long", **talking, options={"context": 256}),
        {"name": "many", "model": "long.gguf", "inputs": {"input_ids": [[1]] * 257}, "compare": "range"},
    ]
    run = module_project.run(cases, "-j", 1)
    assert list(run.ends.values()) == ["passed", "failed", "data", "data"], run.stdout
    assert run["deployed"]["used"]["precision"].endswith("context of 1024")
    assert "at most 256 texts at once" in run["many"]["message"]

    def answer(*texts):
        module_project.write("lengths.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in texts))
        case = reading("a", **talking, reference={"options": {"context": 1024}}, compare={"mode": "kl", "max": 1e-9})
        return module_project.run([case]).ends["a"]

    assert (answer("a " * 300), answer("a " * 300, "a a a")) == ("passed", "failed")
