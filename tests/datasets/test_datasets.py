import base64
import io
import json

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

from orchestrator.common.errors import DataError
from orchestrator.plan.keys import get_adapter
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain.signature import TensorInfo

from models import save_onnx
from project import bert_file

ROWS = [('She said "no", twice', 1), ("NA", 0), ("café; 2,5", 1)]


def batches_of(label_kind=None, **keys):
    keys = {
        key: str(value) if key in ("file", "folder", "labels", "tokenizer") else value for key, value in keys.items()
    }
    return list(get_adapter("dataset").validate_python(keys).batches(Opener(label_kind=label_kind)))


def samples(path, **keys):
    batches = batches_of(format="text", file=path, column="text", label="label", batch=2, **keys)
    return [
        row
        for batch in batches
        for row in zip(batch.inputs["text"].tolist(), batch.samples.labels.tolist(), strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", 'text\tlabel\nShe said "no", twice\t1\nNA\t0\ncafé; 2,5\t1'),
        (
            "a.csv",
            '\ufeffMy export,\r\n\r\nLabel, TEXT\r\n1,"She said ""no"", twice"\r\n,\r\n0,NA\r\n1.0,"café; 2,5"\r\n',
        ),
        ("a.CSV", 'id;text;label\n1;"She said ""no"", twice";1\n2;NA;0\n3;"café; 2,5";1\n'),
        ("r.tsv", '"text"\t"label"\n"She said ""no"", twice"\t1E+00\n"NA"\t"0"\n"café; 2,5"\t1,0'),
        ("a.jsonl", "\n\n".join(json.dumps({"text": text, "label": label}) for text, label in ROWS)),
    ],
)
def test_text_tables_as_they_are_saved(tmp_path, name, content):
    (tmp_path / name).write_text(content, newline="")
    assert samples(tmp_path / name) == ROWS


def test_parquet_other_encodings_and_named_classes(tmp_path):
    texts, labels = zip(*ROWS, strict=True)
    pyarrow.parquet.write_table(pyarrow.table({"text": texts, "label": labels}), tmp_path / "a.parquet")
    (tmp_path / "a.tsv").write_text("text\tlabel\ncafé\tGood \n", "cp1252")
    binary = pyarrow.table({"text": [text.encode() for text in texts], "label": labels})
    pyarrow.parquet.write_table(binary, tmp_path / "binary.parquet")
    assert samples(tmp_path / "a.parquet") == samples(tmp_path / "binary.parquet") == ROWS
    assert samples(tmp_path / "a.tsv", encoding="cp1252", classes=["bad", "good"]) == [("café", 1)]
    with pytest.raises(DataError, match="name its `encoding`"):
        samples(tmp_path / "a.tsv")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("text,label\na,\n", "a.csv:2: the label is missing"),
        ("text,label\na,b,1\n", "a.csv:2 has 3 cells"),
        ('text,label\n"a,1\nb,0\n', "a.csv:2: a quote is unclosed"),
        ("text,label\na,good\n", "list the names in `classes`"),
        ("texts,label\na,1\n", "did you mean 'texts'"),
        ("text,label\n", "holds no samples"),
    ],
)
def test_no_sample_is_dropped_in_silence(tmp_path, content, words):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(DataError, match=words):
        samples(tmp_path / "a.csv", label_kind="class")


def test_a_repeated_json_key_is_refused(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a", "label": 0}\n{"text": "b", "label": 0, "label": 1}\n')
    with pytest.raises(DataError, match=r"a\.jsonl:2: the key 'label' stands 2 times"):
        samples(tmp_path / "a.jsonl")


@pytest.mark.parametrize("tokenizer", ["tokenizer.json", "vocab.txt"])
def test_a_batch_is_padded_to_its_longest_and_cut_only_if_asked(tmp_path, tokenizer):
    (tmp_path / "a.tsv").write_text(f"a\tb\nHello\tx\n{'word ' * 200}\ty\n")
    keys = {"format": "text", "file": tmp_path / "a.tsv", "tokenizer": bert_file(tokenizer)}
    short, _ = batches_of(**keys, column="a")
    assert short.inputs["input_ids"].tolist() == [[101, 7592, 102]]
    assert batches_of(**keys, column="a", batch=2)[0].inputs["attention_mask"].sum(axis=1).tolist() == [3, 202]
    assert batches_of(**keys, column="a", batch=2, max_length=8)[0].inputs["input_ids"].shape == (2, 8)
    assert batches_of(**keys, column=["a", "b"], limit=1)[0].inputs["token_type_ids"].tolist() == [[0, 0, 0, 1, 1]]


def test_every_kind_of_image_gives_the_same_pixels(tmp_path):
    grey = Image.new("L", (6, 4), 51)
    kinds = {
        "l.png": grey,
        "p.gif": grey.convert("P"),
        "rgba.PNG": grey.convert("RGBA"),
        "cmyk.tif": grey.convert("CMYK"),
    }
    for name, image in {**kinds, "deep.png": Image.fromarray(np.full((4, 6), 51 * 257, "u2"))}.items():
        image.save(tmp_path / name)
    for peak in (65535, 1000):
        (tmp_path / f"{peak}.pgm").write_bytes(b"P5 6 4 %d\n" % peak + np.full(24, peak // 5, ">u2").tobytes())
    (batch,) = batches_of(format="images", folder=tmp_path, batch=9, layout="NHWC")
    np.testing.assert_allclose(batch.inputs["image"], np.full((7, 4, 6, 3), 0.2, "f4"), strict=True)


def test_a_photo_is_turned_upright_and_its_channels_ordered(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (6, 4), "red").save(tmp_path / "a.png", exif=exif)
    pixels = batches_of(format="images", folder=tmp_path, channels="BGR", mean=0.5, std=[1, 1, 0.25])[0].inputs["image"]
    assert (pixels.shape, pixels[0, :, 0, 0].tolist()) == ((1, 3, 6, 4), [-0.5, -0.5, 2])


def test_labels_of_images(tmp_path):
    for name in ("10/a b.jpg", "2/c.jpg"):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        Image.new("RGB", (2, 2)).save(tmp_path / "in" / name)

    def labels(text=None, limit=None):
        keys = {"labels": tmp_path / "labels.txt"} if text and (tmp_path / "labels.txt").write_text(text) else {}
        (batch,) = batches_of(format="images", folder=tmp_path / "in", batch=2, limit=limit, **keys)
        return dict(zip(batch.samples.names, batch.samples.labels.tolist(), strict=True))

    assert labels() == {"10/a b.jpg": 10, "2/c.jpg": 2}
    assert labels('Set 1\nfile;label\n"10\\A B.JPG";4\r\n\n2/c.jpg\t5') == {"10/a b.jpg": 4, "2/c.jpg": 5}
    assert labels("c.jpg 1\na b.jpg 0") == {"2/c.jpg": 1, "10/a b.jpg": 0}
    assert labels("c.jpg 1", limit=1) == labels("c.jpg 1\nelsewhere.jpg 0", limit=1) == {"2/c.jpg": 1}
    for text, words in {
        "2/c.jpg 1": "no label for 10/a b.jpg",
        "2/c.jpg": "label missing",
        "x.jpg 1": "no image 'x.jpg'",
    }.items():
        with pytest.raises(DataError, match=words):
            labels(text)
    Image.new("RGB", (2, 2)).save(tmp_path / "in/10/c.jpg")
    with pytest.raises(DataError, match=r"could be 10/c\.jpg, 2/c\.jpg"):
        labels("c.jpg 1", limit=1)


def test_polygraphys_folder_has_a_file_for_each_iteration(tmp_path):
    for i in range(11):
        np.save(stream := io.BytesIO(), np.array([i]))
        array = {"polygraphy_class": "ndarray", "array": base64.b64encode(stream.getvalue()).decode()}
        iteration = {
            "polygraphy_class": "IterationResult",
            "outputs": {"y": {"polygraphy_class": "LazyArray", "values": array}},
        }
        for folder, saved in {
            "in": {"x": array},
            "out": {"polygraphy_class": "RunResults", "lst": [["ort", [iteration]]]},
        }.items():
            (tmp_path / folder).mkdir(exist_ok=True)
            (tmp_path / folder / f"{i:010}.json").write_text(json.dumps(saved))
    (batch,) = batches_of(format="polygraphy", inputs=str(tmp_path / "in"), expected=str(tmp_path / "out"), batch=11)
    assert batch.inputs["x"].tolist() == batch.expected["y"].read(TensorInfo()).tolist() == list(range(11))


def test_unnamed_data_goes_to_the_first_of_inputs_that_are_all_optional(project):
    project.write("m.py", "def f(first=None, second=None):\n    return {'y': 1 if second is None else 2}")
    project.write("texts.csv", "sentence\nhello\n")
    (project / "images").mkdir()
    Image.new("RGB", (2, 2)).save(project / "images/a.png")
    np.save(project / "x.npy", [1])
    np.savez(project / "named.npz", second=[1])
    fed = {
        "file": {"inputs": "x.npy"},
        "named": {"inputs": "named.npz", "compare": {"mode": "range", "min": 2}},
        "text": {"dataset": {"format": "text", "file": "texts.csv", "column": "sentence"}},
        "images": {"dataset": {"format": "images", "folder": "images"}},
    }
    to_first = {"model": "m.py:f", "compare": {"mode": "range", "max": 1}}
    cases = [{"name": name, **to_first, **keys} for name, keys in fed.items()]
    assert set(project.run(cases).ends.values()) == {"passed"}


def test_formats_feed_a_model_and_pool_their_figures(project):
    model = save_onnx(project / "m.onnx", "g (float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }")
    x = np.arange(10, dtype="f4").reshape(5, 2)
    wrong = -x
    wrong[3, 1] = 0
    x.tofile(project / "x.bin")
    np.savez(project / "y.npz", y=wrong)
    np.savetxt(project / "y.txt", wrong)
    project.write("x.txt", "".join(f"1 2:{a} {b}\n" for a, b in x))
    project.write("code.py", """
        import numpy as np
        def batches():
            x, y = np.fromfile("x.bin", "f4").reshape(5, 2), np.load("y.npz")["y"]
            for rows in (slice(0, 2), slice(2, 5)):
                yield {"inputs": {"x": x[rows]}, "expected": {"y": y[rows]}}
    """)  # fmt: skip
    cases = {
        "arrays": {"dataset": {"format": "arrays", "inputs": "x.bin", "expected": "y.npz", "batch": 2}},
        "beside": {"dataset": {"format": "arrays", "inputs": "x.bin", "batch": 2}, "expected": "y.txt"},
        "paddle": {"dataset": {"format": "paddle", "file": "x.txt", "expected": "y.txt", "batch": 2}},
        "python": {"dataset": {"format": "python", "source": "code.py:batches"}},
        "dumps": {
            "dataset": {"format": "arrays", "inputs": "x.bin", "batch": 2},
            "actual": "y.npz",
            "model": None,
            "reference": {"model": model},
        },
    }
    limited = {"name": "limited", "dataset": {"format": "python", "source": "code.py:batches", "limit": 3}}
    short = {"name": "short", "dataset": {"format": "arrays", "inputs": "x.bin", "labels": [0, 1]}}
    run = project.run(
        {"defaults": {"model": model}, "cases": [*({"name": k, **v} for k, v in cases.items()), limited, short]}
    )
    for name in cases:
        assert run.metrics(name)["compared"] == 10, run[name]
        assert [each["index"] for each in run[name]["checks"][0]["explanation"]["worst"]] == [[3, 1]]
        assert (run.files(name) / "y_error_report.csv").read_text().splitlines()[1].startswith("00000008,")
    assert (run.ends["limited"], run.metrics("limited")["compared"]) == ("passed", 6)
    assert "2 samples, and the first input has 5" in run["short"]["message"]


def test_labels_do_not_slip_from_one_entry_into_the_next(project):
    project.write("code.py", """
        import numpy as np
        def same(x): return x
        def entries(first, second):
            yield {"inputs": {"x": np.eye(3)[:1]}, "labels": first}
            yield {"inputs": {"x": np.eye(3)[1:]}, "labels": second}
        def aligned(): return entries([0], [1, 2])
        def slipped(): return entries([0, 1], [2])
        def after_empty():
            yield {"inputs": {"x": np.eye(3)[:0]}, "labels": np.zeros(0, int)}
            yield from slipped()
    """)  # fmt: skip
    dataset = {"format": "python", "source": "code.py:${how}", "batch": 3}
    matrix = {"how": ["aligned", "slipped", "after_empty"]}
    run = project.run([{"name": "a", "model": "code.py:same", "dataset": dataset, "matrix": matrix}])
    assert run.ends["a[how=aligned]"] == "passed"
    assert "2 labels for 1 sample, and another 1 for 2" in run["a[how=slipped]"]["message"]
    assert "2 labels for 1 sample, and another 1 for 2" in run["a[how=after_empty]"]["message"]
