import json

import numpy as np
import pytest
import soundfile
from PIL import Image
from pydantic import ValidationError

from orchestrator.common.errors import DataError
from orchestrator.datasets.processors import fill_in_defaults
from orchestrator.tensors.from_specs import Opener

from models import save_onnx
from reading import read_batches

CONVNEXT = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 12, "crop_pct": 0.8}
DETR = {"image_processor_type": "DetrImageProcessor", "size": {"shortest_edge": 12, "longest_edge": 20}}
WAV2VEC2 = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "sampling_rate": 8000}
WHISPER = {"feature_extractor_type": "WhisperFeatureExtractor", "chunk_length": 1}


def save_checkpoint(project, settings):
    return project.write("net/preprocessor_config.json", json.dumps(settings)).parent


def save_photos(project, folder="in", high=256, channels=(3,)):
    (project / folder).mkdir()
    random = np.random.default_rng(0)
    photos = [Image.fromarray(random.integers(0, high, (*x, *channels), "u1")) for x in ((20, 41), (45, 18), (9, 9))]
    for i, photo in enumerate(photos):
        photo.save(project / f"{folder}/{i}.png")
    return photos


def assert_same(inputs, theirs):
    assert inputs.keys() == theirs.keys()
    for name, value in theirs.items():
        np.testing.assert_array_equal(inputs[name], value, strict=True)


@pytest.mark.parametrize("key", ["resize", "crop", "mean", "std", "layout", "channels", "interpolation", "rate"])
def test_a_processor_clashes_with_what_it_decides(key):
    keys = {"format": "audio", "file": "a.csv", "column": "a"} if key == "rate" else {"format": "images", "folder": "."}
    value = {"layout": "NCHW", "channels": "L", "interpolation": "box"}.get(key, 1)
    with pytest.raises(ValidationError, match=f"`{key}` clashes with `processor`"):
        read_batches(**keys, processor="net", **{key: value})


@pytest.mark.parametrize(("location", "words"), [("net/absent", "is neither"), ("in", "no settings")])
def test_only_a_checkpoint_with_a_processor_will_do(project, location, words):
    save_photos(project)
    save_checkpoint(project, DETR)
    with pytest.raises(DataError, match=words):
        read_batches(format="images", folder=project / "in", processor=project / location)


@pytest.mark.heavy
@pytest.mark.parametrize("settings", [CONVNEXT, DETR])
def test_pixels_are_those_of_the_checkpoints_own_processor(project, settings):
    import transformers

    photos, net = save_photos(project), save_checkpoint(project, settings)
    own = transformers.AutoImageProcessor.from_pretrained(net)
    first, second = read_batches(format="images", folder=project / "in", processor=net, batch=2)
    assert_same(first.inputs, own(photos[:2], return_tensors="np"))
    assert_same(second.inputs, own(photos[2:], return_tensors="np"))
    assert [first.samples.details[0][key] for key in ("height", "width")] == [20, 41]
    np.testing.assert_array_equal(second.samples.photos[0](as_fed=False), photos[2])
    assert second.samples.photos[0](as_fed=True).shape == (12, 12, 3)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({**DETR, "auto_map": {"AutoImageProcessor": "mine.Mine"}}, "never run"),
        ({"image_processor_type": "HouseImageProcessor"}, "can't be loaded"),
        (WAV2VEC2, "can't be loaded"),
    ],
)
def test_no_other_processor_stands_in(project, settings, words):
    save_photos(project)
    project.write("net/config.json", json.dumps({"model_type": "vit"}))
    with pytest.raises(DataError, match=words):
        read_batches(format="images", folder=project / "in", processor=save_checkpoint(project, settings))


@pytest.mark.heavy
def test_padding_reaches_only_a_model_that_is_told_of_it(project):
    save_photos(project)
    save_checkpoint(project, DETR)
    project.write("code.py", """
        def careful(pixel_values, pixel_mask): return pixel_values.sum((2, 3)) / pixel_mask.sum((1, 2))[:, None]
        def careless(pixel_values, pixel_mask): return pixel_values.mean((2, 3))
        def double(inputs): return inputs | {"pixel_values": 2 * inputs["pixel_values"]}
    """)  # fmt: skip
    graph = "g (float[n, 3, h, w] image) => (float[n, 3] y) { m = GlobalAveragePool(image) y = Flatten(m) }"
    save_onnx(project / "m.onnx", graph)
    dataset = {"format": "images", "folder": "in", "processor": "net", "batch": 3}
    cases = {
        "careful": {},
        "hooked": {"preprocess": "code.py:double"},
        "careless": {"model": "code.py:careless"},
        "no-mask": {"model": "m.onnx"},
        "no-mask-alone": {"reference": {"model": "m.onnx", "batch": 1}},
        "no-mask-beside": {"reference": {"model": "m.onnx"}},
    }
    defaults = {"model": "code.py:careful", "dataset": dataset, "reference": {"batch": 1}}
    defaults["compare"] = {"mode": "tolerance", "atol": 1e-4, "check_dtype": False}
    suite = {"defaults": defaults, "cases": [{"name": name, **keys} for name, keys in cases.items()]}
    run = project.run(suite, "--strict", "-j", 1)
    assert list(run.ends.values()) == ["passed", "passed", "failed", "data", "passed", "data"], run.stderr
    assert "`batch: 1`" in run["no-mask"]["message"]


@pytest.mark.heavy
@pytest.mark.parametrize(
    "settings",
    [
        {"image_processor_type": "SegformerImageProcessor", "size": 8, "do_reduce_labels": True},
        {"image_processor_type": "MobileViTImageProcessor", "size": 12, "crop_size": 7},
    ],
)
def test_masks_move_as_the_processor_moves_them(project, settings):
    import transformers

    photos, masks = save_photos(project), save_photos(project, "masks", 5, ())
    net = save_checkpoint(project, settings)
    (batch,) = read_batches(format="images", folder=project / "in", masks=project / "masks", processor=net, batch=3)
    theirs = transformers.AutoImageProcessor.from_pretrained(net)(photos, masks, return_tensors="np")
    np.testing.assert_array_equal(batch.samples.labels, theirs["labels"])
    assert batch.samples.unlabelled == (255 if "do_reduce_labels" in settings else None)


@pytest.mark.heavy
def test_masks_that_would_be_padded_are_refused(project):
    save_photos(project), save_photos(project, "masks", 5, ())
    net = save_checkpoint(project, {**DETR, "pad_size": {"height": 24, "width": 24}})
    with pytest.raises(DataError, match="`masks` can't follow the `processor`"):
        read_batches(format="images", folder=project / "in", masks=project / "masks", processor=net)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("settings", "call"),
    [(WAV2VEC2, {"padding": True}), ({**WAV2VEC2, "return_attention_mask": True}, {"padding": True}), (WHISPER, {})],
)
def test_features_are_those_of_the_checkpoints_own_processor(project, settings, call):
    import soxr
    import transformers

    own = transformers.AutoFeatureExtractor.from_pretrained(net := save_checkpoint(project, settings))
    clips = [np.random.default_rng(size).uniform(-1, 1, size).astype("f4") for size in (4000, 20000)]
    for i, clip in enumerate(clips):
        soundfile.write(project / f"{i}.wav", clip, 16000, "FLOAT")
    table, opener = project.write("clips.csv", "clip,words\n0.wav,a\n1.wav,b\n"), Opener()
    (batch,) = read_batches(opener, format="audio", file=table, column="clip", label="words", processor=net, batch=2)
    rate = own.sampling_rate
    heard = clips if rate == 16000 else [soxr.resample(clip, 16000, rate) for clip in clips]
    assert_same(batch.inputs, own(heard, sampling_rate=rate, return_tensors="np", **call))
    assert [notice.is_doubt and "clips.csv:3" in notice.text for notice in opener.notices] == [True] * (not call)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "settings",
    [
        {"feature_extractor_type": "ASTFeatureExtractor", "max_length": 50},
        {"feature_extractor_type": "ClapFeatureExtractor", "max_length_s": 1, "truncation": "rand_trunc"},
    ],
    ids=["ast", "clap"],
)
@pytest.mark.filterwarnings("ignore:At least one mel filter")
def test_a_long_clip_is_cut_at_its_end_each_time_and_that_is_said(tmp_path, settings):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings | {"sampling_rate": 16000}))
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).uniform(-1, 1, 32000), 16000)
    (tmp_path / "a.csv").write_text("path\na.wav\na.wav\n")
    first, second = read_batches(
        opener := Opener(), format="audio", file=tmp_path / "a.csv", column="path", processor=tmp_path
    )
    np.testing.assert_equal(first.inputs, second.inputs)
    assert [each.code for each in opener.notices] == ["cut-text"]


@pytest.mark.heavy
def test_a_key_that_a_processor_has_lost_takes_its_default():
    clips = {"feature_extractor_type": "WhisperFeatureExtractor", "hop_length": 80, "unknown": 1}
    assert fill_in_defaults({"n_fft": 400}, clips)["hop_length"] == 160
    assert fill_in_defaults(clips, {"n_fft": 1}) == clips | {"n_fft": 400}
    images = {"feature_extractor_type": "ViTFeatureExtractor", "image_mean": [0.4] * 3}
    assert fill_in_defaults({"size": 384}, images)["image_mean"] == [0.5] * 3


@pytest.mark.heavy
def test_a_strip_that_a_processor_would_blow_up_is_refused(project):
    checkpoint = save_checkpoint(project, {"image_processor_type": "CLIPImageProcessor"})
    Image.new("RGB", (12000, 1)).save(project.write("in/strip.png", b""))
    with pytest.raises(DataError, match=r"strip\.png is 12000×1, so a shorter side of 224"):
        read_batches(format="images", folder=project / "in", processor=checkpoint)
