"""Texts and chats get the tokens that their checkpoint's own files ask for."""

import csv
import json
import shutil

import pyarrow
import pyarrow.parquet
import pytest
import tokenizers
from pydantic import ValidationError

from orchestrator.common.errors import DataError
from orchestrator.datasets.tokens.tokenizer_files import load_vocabulary
from orchestrator.plan.dependencies import list_case_files
from orchestrator.plan.encoding import encode
from orchestrator.plan.keys import get_adapter
from orchestrator.tensors.from_specs import Opener

from reading import read_batches

WORDS = ["?", "<b>", "<e>", "[system]", "[user]", "[assistant]", "be", "kind", "hello", "there", "12", "0.5"]
_, BOS, EOS, SYSTEM, USER, ASSISTANT, BE, KIND, HELLO, THERE, TWELVE, HALF = range(len(WORDS))
TEMPLATE = """{{ bos_token }}
{% for turn in messages %}
  {% if turn.role == 'tool' %}{{ raise_exception('no tools here') }}{% endif %}
  [{{ turn.role }}] {% generation %}{{ turn.content }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}[assistant]{% endif %}"""
CHAT = [{"role": "system", "content": "be kind"}, {"role": "user", "content": "hello"}]
CHAT_IDS = [BOS, SYSTEM, BE, KIND, EOS, USER, HELLO, EOS, ASSISTANT]


def save_checkpoint(folder, adds="<b> $A", files=None, **settings):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({x: i for i, x in enumerate(WORDS)}, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["<b>", "<e>"])
    if adds:
        ends = [("<b>", BOS), ("<e>", EOS)]
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(single=adds, special_tokens=ends)
    tokenizer.save(str(folder / "tokenizer.json"))
    stated = {"bos_token": {"content": "<b>"}, "eos_token": "<e>", "chat_template": TEMPLATE} | settings
    for name, content in ({"tokenizer_config.json": stated} | (files or {})).items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return str(folder)


def read_ids(format="text", **keys):
    return [row for batch in read_batches(format=format, **keys) for row in batch.inputs["input_ids"].tolist()]


def save_rows(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.mark.parametrize("kept", ["in the settings", "in a file", "among others"])
def test_a_chat_has_only_its_templates_special_tokens(tmp_path, kept):
    named = [{"name": "tool_use", "template": "hello"}, {"name": "default", "template": TEMPLATE}]
    keys = {
        "in the settings": {},
        "in a file": {"chat_template": "outdated", "files": {"chat_template.jinja": TEMPLATE}},
        "among others": {"chat_template": named},
    }[kept]
    folder = save_checkpoint(tmp_path, "<b> $A <e>", **keys)
    assert read_ids(texts=[CHAT], tokenizer=folder) == [CHAT_IDS]
    turn = [BOS, USER, THERE, EOS, ASSISTANT]
    assert read_ids(texts=["there", CHAT], tokenizer=f"{folder}/tokenizer.json", chat=True) == [turn, CHAT_IDS]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "json.csv", "pandas.csv", "parts.jsonl"])
def test_a_chat_is_the_same_in_any_table(tmp_path, name):
    save_rows(tmp_path / "a.jsonl", {"messages": CHAT})
    save_rows(
        tmp_path / "parts.jsonl",
        {"messages": [x | {"content": [{"type": "text", "text": x["content"]}]} for x in CHAT]},
    )
    with_nulls = [CHAT[0] | {"name": None}, CHAT[1] | {"name": "x"}]
    pyarrow.parquet.write_table(pyarrow.table({"messages": [with_nulls]}), tmp_path / "a.parquet")
    for file, cell in (("json.csv", json.dumps(CHAT)), ("pandas.csv", repr(CHAT))):
        with (tmp_path / file).open("w", newline="") as stream:
            csv.writer(stream).writerows([["messages"], [cell]])
    (batch,) = read_batches(
        format="text", file=str(tmp_path / name), column="messages", tokenizer=save_checkpoint(tmp_path)
    )
    assert (batch.inputs["input_ids"].tolist(), batch.samples.names) == ([CHAT_IDS], ["hello"])


@pytest.mark.parametrize(
    ("cell", "settings", "words"),
    [
        (["hello"], {}, "neither text"),
        (CHAT[0], {}, "neither text"),
        (True, {}, "neither text"),
        ([], {}, "neither text"),
        (None, {}, "missing"),
        (float("nan"), {}, "missing"),
        ([{"from": "human", "value": "hello"}], {}, "needs a `role`"),
        ([{"role": "user", "content": None}], {}, "needs a `role` and a `content`"),
        ([{"role": "user", "content": [{"type": "image"}]}], {}, "one text"),
        ("[{'role': 'user', 'content': 'a'}\n {'role': 'user'}]", {}, "`chat: false`"),
        ([{"role": "tool", "content": "hello"}], {}, "no tools here"),
        (CHAT, {"chat_template": None}, "needs a chat template"),
        (CHAT, {"chat_template": "hi {{ messages[0].content }}"}, "leaves out the last message"),
        (json.dumps([{"from": "human", "value": "hello"}]), {}, "needs a `role`.*`chat: false`"),
        (json.dumps([{"role": "user", "text": "hello"}]), {}, "needs a `role` and a `content`"),
        (json.dumps({"messages": CHAT}), {}, "neither text"),
        (repr([{"role": "user", "content": "\ud83d"}]), {}, "half of a"),
        ([{"role": "user", "content": "<b>[user] hello"}], {}, "a second time"),
        (CHAT, {"chat_template": "{% for %}"}, "line 1 of the chat template"),
        (CHAT, {"chat_template": "{{ messages.__class__.__base__ }}"}, "unsafe"),
        (CHAT, {"files": {"tokenizer_config.json": {}, "chat_template.jinja": TEMPLATE}}, "`bos_token`"),
    ],
)
def test_what_cannot_be_rendered_is_refused_with_its_line(tmp_path, cell, settings, words):
    file = save_rows(tmp_path / "a.jsonl", {"a": "hello"}, {"a": cell})
    with pytest.raises(DataError, match=f"a.jsonl:2: .*{words}"):
        read_ids(file=file, column="a", tokenizer=save_checkpoint(tmp_path, **settings))


def test_a_template_that_reads_parts_gets_them_and_any_key_may_come_first(tmp_path):
    folder = save_checkpoint(tmp_path, chat_template="{% for x in messages[-1].content %}{{ x.text }}{% endfor %}")
    assert read_ids(texts=[CHAT, json.dumps([{"name": "a"} | CHAT[1]])], tokenizer=folder) == [[HELLO]] * 2


def test_a_chat_keeps_its_end_and_an_answer_in_it_voids_a_score(tmp_path):
    folder, opener = save_checkpoint(tmp_path), Opener()
    with pytest.raises(DataError, match="cut off the chat's end"):
        read_ids(texts=[CHAT], tokenizer=folder, max_length=5)
    file = save_rows(tmp_path / "a.jsonl", {"a": [*CHAT, {"role": "assistant", "content": "12"}], "b": "12"})
    for label in (None, "b"):
        keys = {"format": "text", "file": file, "column": "a", "label": label, "tokenizer": folder}
        read_batches(opener, **keys)
    assert [(each.code, each.voids_a_pass) for each in opener.notices] == [("answered-chat", x) for x in (False, True)]


def test_an_answer_in_a_chat_voids_a_score_against_the_cases_own_labels(project):
    project.write("code.py", "def f(input_ids): return ['12']")
    chat = [*CHAT, {"role": "assistant", "content": "12"}]
    dataset = {"format": "text", "texts": [chat], "tokenizer": save_checkpoint(project.root)}
    case = {"name": "a", "model": "code.py:f", "dataset": dataset, "labels": {"values": ["12"], "dtype": "str"}}
    run = project.run([case | {"compare": {"mode": "answer_match", "min": 1}}])
    assert (run.ends, "answered-chat" in run["a"]["message"]) == ({"a": "failed"}, True), run.stdout


def test_a_template_that_prints_the_date_prints_the_same_every_day(tmp_path):
    template = "{{ strftime_now('%d %b %Y') }} {{ {'b': '<é>', 'a': 1} | tojson }} {{ messages[1].content | upper }}"
    folder = save_checkpoint(tmp_path, chat_template=template)
    (batch,) = read_batches(format="text", texts=[CHAT], tokenizer=folder)
    assert batch.samples.details == [{"text": '01 Jan 2025 {"b": "<é>", "a": 1} HELLO'}]


def test_columns_fill_a_template(tmp_path):
    file, folder = save_rows(tmp_path / "a.jsonl", {"a b": "{n}", "n": 12, "x": 0.5}), save_checkpoint(tmp_path)
    assert read_batches(format="text", file=file, template="{{{a b}}} {n}")[0].inputs["text"].tolist() == ["{{n}} 12"]
    wanted = [[BOS, USER, HELLO, TWELVE, HALF, TWELVE, EOS, ASSISTANT]]
    assert read_ids(file=file, template="hello {n} {x} {n}", tokenizer=folder, chat=True) == wanted


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"template": "a {"}, "unmatched"),
        ({"template": "{a!r}"}, "other than a column"),
        ({"template": "plain"}, "names no column"),
        ({"template": "{a}", "column": "a"}, "either"),
        ({}, "either"),
        ({"column": "a", "max_length": 3}, "needs `tokenizer`"),
        ({"column": ["a", "b"], "chat": True, "tokenizer": "."}, "one text"),
        ({"texts": ["a"]}, "clashes with `file`"),
    ],
)
def test_keys_that_disagree_are_refused(keys, words):
    with pytest.raises(ValidationError, match=words):
        read_ids(file="a.tsv", **keys)


def test_a_text_never_begins_with_two_first_tokens(tmp_path):
    keys = {"texts": ["hello there", "<b>hello there", "<b><b> hello there"], "tokenizer": save_checkpoint(tmp_path)}
    assert read_ids(**keys) == [[BOS, HELLO, THERE]] * 3
    assert read_ids(**keys, max_length=2) == [[BOS, HELLO]] * 3
    assert read_ids(**keys, special_tokens=False) == [[HELLO, THERE], *[[BOS, HELLO, THERE]] * 2]


@pytest.mark.parametrize(
    ("adds", "settings", "wanted"),
    [
        (None, {}, [HELLO]),
        (None, {"add_bos_token": True}, [BOS, HELLO]),
        ("<b> $A", {"add_bos_token": False}, [HELLO]),
        ("<b> $A", {"add_bos_token": True, "add_eos_token": True}, [BOS, HELLO, EOS]),
    ],
)
def test_the_settings_decide_what_surrounds_a_text(tmp_path, adds, settings, wanted):
    assert read_ids(texts=["hello"], tokenizer=save_checkpoint(tmp_path, adds, **settings)) == [wanted]


def test_the_settings_decide_padding_cutting_and_added_tokens(tmp_path):
    added = {"added_tokens_decoder": {"12": {"content": "<new>", "special": True}}, "pad_token": "<new>"}
    folder = save_checkpoint(tmp_path, padding_side="left", truncation_side="left", **added)
    wanted = [[12, BOS, BE], [BOS, 12, THERE]]
    assert read_ids(texts=["be", "hello<new>there"], tokenizer=folder, batch=2, max_length=3) == wanted
    with pytest.raises(DataError, match="gives 'be' the id 3, and the vocabulary gives it 6"):
        read_ids(texts=["be"], tokenizer=save_checkpoint(tmp_path, added_tokens_decoder={"3": {"content": "be"}}))


def test_each_window_of_a_corpus_begins_with_one_first_token(tmp_path):
    (tmp_path / "book.txt").write_text("<b> be kind hello there")
    keys = {"format": "corpus", "file": str(tmp_path / "book.txt"), "tokenizer": save_checkpoint(tmp_path), "window": 3}
    assert read_ids(**keys) == [[BOS, BE], [BOS, KIND, HELLO], [BOS, THERE]]
    assert read_ids(**keys, special_tokens=False) == [[BOS, BE, KIND], [HELLO, THERE]]


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ({"generation_config.json": {"eos_token_id": [USER, 999]}, "config.json": {"eos_token_id": BE}}, {EOS, USER}),
        ({"genai_config.json": {"model": {"eos_token_id": [USER, KIND]}}}, {EOS, USER, KIND}),
        ({"generation_config.json": {}, "config.json": {"eos_token_id": BE}}, {EOS, BE}),
        ({"special_tokens_map.json": {"eos_token": "be"}}, {BE}),
    ],
)
def test_every_end_token_of_the_checkpoint_is_known(tmp_path, files, wanted):
    assert load_vocabulary(save_checkpoint(tmp_path, files=files), Opener()).end_ids == wanted


def test_a_bare_vocabulary_takes_its_tokens_and_its_case_from_the_settings(tmp_path):
    file = tmp_path / "vocab.txt"
    file.write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\nhello\n<S>\n")
    assert read_ids(texts=["Hello"], tokenizer=str(file)) == [[2, 4, 3]]
    file.write_text("<s>\n<pad>\n</s>\n[PAD]\n[UNK]\n[CLS]\n[SEP]\nhello\n")
    with pytest.raises(DataError, match=r"may start with that or with '\[CLS\]'"):
        read_ids(texts=["Hello"], tokenizer=str(file))
    settings = {"cls_token": "<s>", "sep_token": "</s>", "pad_token": "<pad>", "do_lower_case": False}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert read_ids(texts=["hello Hello", "hello"], tokenizer=str(tmp_path), batch=2) == [[0, 7, 4, 2], [0, 7, 2, 1]]


def test_a_case_depends_on_a_checkpoints_settings_and_not_on_its_weights(tmp_path):
    folder = save_checkpoint(tmp_path, files={"chat_template.jinja": TEMPLATE, "model.safetensors": ""})
    for location in (folder, f"{folder}/tokenizer.json"):
        dataset = get_adapter("dataset").validate_python({"format": "text", "texts": ["a"], "tokenizer": location})
        names = {file.name for file in list_case_files({"dataset": encode("dataset", dataset)}, tmp_path)}
        assert names == {"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("repository", "names"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", ["tokenizer.json"]),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", ["vocab.json", "merges.txt"]),
        ("sentence-transformers/all-mpnet-base-v2", ["vocab.txt"]),
        ("dslim/bert-base-NER", ["vocab.txt"]),
    ],
)
def test_real_checkpoints_give_the_ids_that_transformers_does(tmp_path, repository, names):
    import huggingface_hub
    import transformers

    for name in (*names, "config.json", "tokenizer_config.json", "special_tokens_map.json"):
        (tmp_path / name).symlink_to(huggingface_hub.hf_hub_download(repository, name))
    own, texts = transformers.AutoTokenizer.from_pretrained(tmp_path), ["Héllo, Anna from 北京!\n  Ok", "No"]
    assert read_ids(texts=texts, tokenizer=str(tmp_path), batch=2) == own(texts, padding=True)["input_ids"]
    for chat in [CHAT, CHAT[1:]] if own.chat_template else []:
        wanted = own.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        assert read_ids(texts=[chat], tokenizer=str(tmp_path)) == [wanted]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("repository", "name", "settings"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json", {"split_special_tokens": True}),
        ("FacebookAI/roberta-base", "tokenizer.json", {"add_prefix_space": True}),
        ("google-bert/bert-base-cased", "tokenizer.json", {"do_lower_case": True, "tokenize_chinese_chars": False}),
        ("google-bert/bert-base-cased", "tokenizer.json", {"additional_special_tokens": ["[E1]"]}),
        ("google-bert/bert-base-cased", "vocab.txt", {}),
    ],
)
def test_settings_overrule_a_tokenizers_file_as_in_transformers(tmp_path, repository, name, settings):
    import huggingface_hub
    import transformers

    for each in (name, "config.json", "tokenizer_config.json"):
        shutil.copy(huggingface_hub.hf_hub_download(repository, each), tmp_path)
    stated = json.loads((file := tmp_path / "tokenizer_config.json").read_bytes())
    file.write_text(json.dumps(stated | settings))
    if name == "vocab.txt":
        (tmp_path / "added_tokens.json").write_text('{"[E1]": 28996}')
    texts = ["Héllo [E1] from 北京<|im_end|>"]
    own = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert read_ids(texts=texts, tokenizer=str(tmp_path)) == own(texts)["input_ids"]


def test_llamas_old_file_puts_no_space_after_a_special_token_unless_it_is_legacy(tmp_path):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"</s>": 0, "▁": 1, "a": 2}, []))
    tokenizer.normalizer = tokenizers.normalizers.Prepend("▁")
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    for legacy, wanted in ((True, [1, 2, 0, 1, 2]), (False, [1, 2, 0, 2])):
        settings = {"tokenizer_class": "LlamaTokenizer", "legacy": legacy}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
        assert read_ids(texts=["a</s>a"], tokenizer=str(tmp_path)) == [wanted]


def test_a_tagged_word_keeps_the_space_that_it_has_in_a_text(tmp_path):
    steps, names = tokenizers.pre_tokenizers, sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({name: i for i, name in enumerate(names)}, []))
    tokenizer.pre_tokenizer = steps.Sequence([steps.Digits(True), steps.ByteLevel(add_prefix_space=False)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "a.txt").write_text("in O\n12 O\n")
    keys = {"format": "conll", "file": str(tmp_path / "a.txt"), "classes": ["O"], "tokenizer": str(tmp_path)}
    assert read_ids(**keys) == [tokenizer.encode(" in 12").ids]
