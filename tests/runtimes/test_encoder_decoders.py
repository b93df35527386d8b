"""Holds encoder-decoder checkpoints, and real exports of them, against transformers' own `generate`."""

import numpy as np
import onnx
import pytest
import yaml
from huggingface_hub import hf_hub_download

from project import ROOT
from t5_export import T5_SMALL, export
from translators import FILES

pytestmark = pytest.mark.heavy
WHISPER = yaml.safe_load((ROOT / "suites/whisper/suite.yaml").read_text())
TEXTS = [[5, 9, 13, 3], [7, 8, 30, 4, 4, 9, 3], [12, 3]]
LIKE_BART = {"d_model": 16, "pad_token_id": 1, "decoder_start_token_id": 2, "forced_eos_token_id": None}
LIKE_BART |= {f"{x}_{key}": 2 for x in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
KINDS = {
    "T5ForConditionalGeneration": {"d_model": 16, "d_kv": 8, "d_ff": 8, "num_layers": 2, "decoder_start_token_id": 0},
    "BartForConditionalGeneration": LIKE_BART,
    "MarianMTModel": LIKE_BART,
    "M2M100ForConditionalGeneration": LIKE_BART,
}


def test_each_kind_of_checkpoint_gives_its_own_answers(project):
    import torch
    import transformers

    cases = []
    for name, settings in KINDS.items():
        torch.manual_seed(0)
        kind = getattr(transformers, name)
        model = kind(kind.config_class(vocab_size=40, **settings)).eval().requires_grad_(False)
        for weight in (x for key, x in model.named_parameters() if x.ndim > 1 and "positions" not in key):
            weight.normal_(0, 0.5)
        model.generation_config.update(eos_token_id=None, suppress_tokens=[0, 4], begin_suppress_tokens=[35, 13])
        model.save_pretrained(project / name)
        own = [model.generate(torch.tensor([text]), max_new_tokens=8)[0, 1:].tolist() for text in TEXTS]
        cases += [
            {"name": f"{name}-{x}", "model": name, "kv_cache": x, "expected": {"tokens": own}} for x in (True, False)
        ]
    ids = np.array([text + [0] * (7 - len(text)) for text in TEXTS])
    defaults = {
        "runtime": "transformers",
        "inputs": {"input_ids": ids.tolist(), "attention_mask": np.sign(ids).tolist()},
    }
    defaults |= {"generate": {"max_new_tokens": 8, "stop": []}, "compare": {"mode": "exact", "output": "tokens"}}
    run = project.run({"defaults": defaults, "cases": cases}, "-j", 1)
    assert run.code == 0 and "no cache" not in run.stderr, run.stderr


def test_t5_translates_as_transformers_does_and_a_fault_is_found_in_each_part(project):
    import transformers

    hub = "hf://{}@{}".format(*T5_SMALL)
    settings = {"revision": T5_SMALL[1], "attn_implementation": "eager"}
    model = transformers.T5ForConditionalGeneration.from_pretrained(T5_SMALL[0], **settings).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5_SMALL[0], revision=T5_SMALL[1])
    texts = [
        f"translate English to German: {x}" for x in ("Good morning.", "The river is higher than it was last year.")
    ]
    own = [model.generate(**tokenizer(x, return_tensors="pt"), max_new_tokens=24)[0] for x in texts]
    rows = (f"{x}\t{tokenizer.decode(y, skip_special_tokens=True)}\n" for x, y in zip(texts, own, strict=True))
    project.write("pairs.tsv", "text\tgerman\n" + "".join(rows))
    export(model, project / "t5")
    dataset = {"format": "text", "file": "pairs.tsv", "column": "text", "label": "german", "tokenizer": hub, "batch": 2}
    defaults = {"model": "t5", "reference": {"model": hub}, "dataset": dataset, "generate": {"max_new_tokens": 24}}
    defaults["compare"] = ["generation", {"mode": "kl", "max": 1e-6}, {"mode": "cer", "max": 0}]
    cases = [{"name": "sound"}, {"name": "openvino", "runtime": "openvino"}]
    cases += [{"name": "cache", "reference": {"kv_cache": False}}, {"name": "padding", "reference": {"batch": 1}}]
    for part, file in FILES.items():
        graph = onnx.load(project / "t5" / file)
        node = [each for each in graph.graph.node if each.op_type == "Relu"][3]
        node.op_type = "Tanh"
        onnx.save(graph, project / f"{part}.onnx")
        cases.append({"name": part, "model": {x: f"t5/{y}" for x, y in FILES.items()} | {part: f"{part}.onnx"}})
    run = project.run({"defaults": defaults, "cases": cases}, "-j", 1)
    assert list(run.ends.values()) == ["passed"] * 4 + ["failed"] * 3, run.stderr
    for part in FILES:
        culprit = project.cli("locate", "suite.yaml", "-k", part, out=part).load("locate.json")["culprit"]
        assert (culprit["part"], culprit["op_type"]) == (part, "Tanh") and "block.3." in culprit["module"]


def test_whisper_transcribes_as_transformers_does_and_cuts_no_clip(project):
    import soundfile
    import transformers

    repository, revision = WHISPER["vars"]["hub"].removeprefix("hf://").split("@")
    processor = transformers.AutoProcessor.from_pretrained(repository, revision=revision)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(repository, revision=revision)
    rows = []
    for pitch in (0, 440):
        sound = np.float32(0.3 * np.sin(2 * np.pi * pitch * np.arange(24_000) / 16_000))
        soundfile.write(project / f"{pitch}.wav", sound, 16_000, "FLOAT")
        heard = processor(sound, sampling_rate=16_000, return_tensors="pt")
        own = model.generate(**heard, language="en", task="transcribe", max_new_tokens=440)[0]
        rows.append(f"{pitch}.wav\t{processor.decode(own, skip_special_tokens=True)}\n")
    project.write("clips.tsv", "clip\twords\n" + "".join(rows))
    loose = ("--var", "data=clips.tsv", "--var", "wer=0", "--var", "kl=10", "--var", "loses=10")
    run = project.cli("run", "whisper", *loose, "-k", "float32*", "-k", "the-*", "-k", "speed", out="out")
    assert list(run.ends.values()) == ["passed"] * 4, run.stderr
    run = project.cli("run", "whisper", *loose, "-k", "int8*quantized*quantized*", out="int8")
    assert 1e-3 < run.load()["cases"][0]["checks"][0]["metrics"]["mean_kl"] < 10
    processor.feature_extractor.hop_length = 80
    project.write(
        "export/processor_config.json", f'{{"feature_extractor": {processor.feature_extractor.to_json_string()}}}'
    )
    for part in run.load()["cases"][0]["used"]["parts"].values():
        repository, _, revision = "/".join(part["model"].split("/")[2:4]).partition("@")
        name = part["model"].rpartition("/")[2]
        (project / "export" / name.replace("_quantized", "")).symlink_to(
            hf_hub_download(repository, f"onnx/{name}", revision=revision)
        )
    run = project.cli("run", "whisper", *loose, "--var", "export=export", "-k", "speed", out="own")
    assert run.code == 1 and "for `hop_length`, the model's own processor has 80" in run.stderr
    soundfile.write(project / "440.wav", np.zeros(16_000 * 31), 16_000)
    run = project.cli("run", "whisper", *loose, "-k", "the-cache*", out="long")
    assert run.code == 3 and "440.wav lasts 31 s, longer than the `processor`'s window of 30 s" in run.stderr
