import json
import unicodedata

import numpy as np
import pytest
from PIL import Image
from pydantic import ValidationError

from orchestrator.common.errors import DataError
from orchestrator.datasets.file_names import find_named_file
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.labels import LabelColumn

from reading import read_batches

HALVES = np.array([[0, 0, 255, 255]] * 3, "u1")
MODELS = """
    import numpy as np
    def perfect(x): return (x[:, 0] > 0.5).astype(int)
    def blind(x): return perfect(x) * 0
    def white(x): return (perfect(x) * 255).astype("u1")
    def by_shade(x): return np.eye(12)[np.rint(x[:, 0, 0, 0] * 255).astype(int)]
"""


def save(path, pixels=HALVES, turn=None, palette=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image, exif = Image.fromarray(np.asarray(pixels, "u1")), Image.Exif()
    if turn:
        exif[0x0112] = turn
    if palette:
        image.putpalette(palette)
    image.save(path, exif=exif)


def spell(form, text):
    return unicodedata.normalize(form, text)


def read_labels(**keys):
    (batch,) = read_batches(format="images", batch=99, **keys)
    return dict(zip(batch.samples.names, batch.samples.labels.tolist(), strict=True))


def test_a_list_picks_images_in_its_own_order(tmp_path):
    for stem in ("2007_01", "2007_02", "b c 7", spell("NFD", "été")):
        save(tmp_path / f"in/{stem}.png")
    save(tmp_path / "masks/2007_02.png", HALVES // 100)

    def read(text, **keys):
        (tmp_path / "val.txt").write_text(text)
        return read_batches(format="images", folder=tmp_path / "in", list=tmp_path / "val.txt", batch=9, **keys)[0]

    names = read("\ufeffb c 7\r\n\r\nété\r\n2007_01.png\r\n").samples.names
    assert names == ["b c 7.png", spell("NFD", "été.png"), "2007_01.png"]
    assert read("2007_02\n", masks=tmp_path / "masks").samples.labels.tolist() == [(HALVES // 100).tolist()]
    marked = read("2007_01 -1\n2007_02  1\nb c 7  0\n").samples
    assert marked.labels.tolist() == [0, 1, marked.unlabelled]
    assert read("2007_01 0\n2007_02 1\n").samples.labels.tolist() == [0, 1]
    (tmp_path / "labels.txt").write_text("2007_01.png 4\n2007_02.png 5\n")
    assert read("2007_02\n", labels=tmp_path / "labels.txt").samples.labels.tolist() == [5]
    for text in ("2007_01\n2007_03\n", "2007_01\n2007_01\n", "2007_01 1\n2007_02\n"):
        with pytest.raises(DataError, match=r"val\.txt:2: "):
            read(text)


def test_difficult_images_of_a_class_list_are_not_scored(project):
    for name, shade in {"no": 0, "yes": 1, "hard": 5}.items():
        save(project / f"in/{name}.png", [[shade]])
    project.write("cat_val.txt", "hard  0\nno -1\nyes  1\n")
    project.write("code.py", MODELS)
    case = {"model": "code.py:by_shade", "dataset": {"format": "images", "folder": "in", "list": "cat_val.txt"}}
    run = project.run([{"name": "a", **case, "compare": ["top_k", {"mode": "accuracy", "min": 1}]}], "--strict")
    assert (run.code, run.metrics("a")["rows"], run.metrics("a", 1)["samples"]) == (0, 2, 2), run.stderr


def segment(project, cases):
    project.write("code.py", MODELS)
    dataset = {"format": "images", "folder": "in", "masks": "masks"}
    return project.run(
        [
            {
                "name": name,
                "model": f"code.py:{model}",
                "dataset": dataset,
                "compare": {"mode": "iou", "min": 1, **keys},
            }
            for name, (model, keys) in cases.items()
        ]
    )


def test_black_and_white_masks_mark_class_one(project):
    for name, pixels in (("a", HALVES * 0), ("b", HALVES)):
        for folder in ("in", "masks"):
            save(project / f"{folder}/{name}.png", pixels)
    cases = {"perfect": ("perfect", {}), "blind": ("blind", {"ignore": 255})}
    run = segment(project, cases | {"white": ("white", {}), "cut": ("white", {"threshold": 127})})
    assert run.ends == {"perfect": "passed", "blind": "failed", "white": "data", "cut": "passed"}
    assert "`threshold: 127`" in run["white"]["message"]


@pytest.mark.parametrize(("palette", "end"), [([0] * 765 + [224, 224, 192], "passed"), (None, "data")])
def test_borders_are_left_out_of_a_palette_and_asked_about_in_grey(project, palette, end):
    save(project / "in/a.png")
    save(project / "masks/a.png", [[0, 255, 1, 1]] * 3, palette=palette)
    run = segment(project, {"plain": ("perfect", {}), "stated": ("perfect", {"ignore": 255})})
    assert run.ends == {"plain": end, "stated": "passed"}
    assert palette or "`ignore: 255`" in run["plain"]["message"]


def read_masks(folder, *masks, **keys):
    from PIL import Image

    for i, mask in enumerate(masks):
        save(folder / f"in/{i}.png", np.zeros(np.shape(mask)[:2]))
        (folder / "masks").mkdir(exist_ok=True)
        Image.fromarray(mask).save(folder / f"masks/{i}.png")
    batches = read_batches(opener := Opener(), format="images", folder=folder / "in", masks=folder / "masks", **keys)
    return [np.unique(each.samples.labels).tolist() for each in batches], [each.code for each in opener.notices]


SQUARE = np.pad(np.full((6, 6), 255, "u1"), 2)
STRAY = SQUARE + np.eye(100, 1, dtype="u1").reshape(10, 10)


def test_a_foreground_may_be_in_alpha_or_in_sixteen_bits(tmp_path):
    in_alpha = [np.dstack([np.full_like(SQUARE, grey)] * 3 + [SQUARE]) for grey in (0, 255)]
    assert read_masks(tmp_path, *in_alpha, SQUARE.astype("u2") * 257) == ([[0, 1]] * 3, [])


@pytest.mark.parametrize("odd", [STRAY, SQUARE // 255], ids=["stray", "mixed"])
def test_one_odd_mask_among_black_and_white_ones_is_named(tmp_path, odd):
    with pytest.raises(DataError, match=r"1\.png holds 1 in"):
        read_masks(tmp_path, SQUARE, odd)


def test_a_limit_does_not_turn_borders_into_a_class(tmp_path):
    assert read_masks(tmp_path, SQUARE, np.where(SQUARE, SQUARE, 1), limit=1) == ([[0, 255]], [])


def test_masks_with_nothing_in_them_are_a_doubt(tmp_path):
    assert read_masks(tmp_path, SQUARE * 0) == ([[0]], ["zeros-pass"])


def test_another_machines_path_is_found_by_its_end(tmp_path):
    save(tmp_path / "day/a.png")
    assert find_named_file(tmp_path, r"C:\Users\x\photos\day\a.png") == tmp_path / "day/a.png"


def test_ignoring_the_foreground_of_stored_labels_is_refused(project):
    case = {"name": "a", "actual": {"y": [(HALVES * 0).tolist()]}, "labels": [HALVES.tolist()]}
    run = project.run([{**case, "compare": {"mode": "iou", "ignore": 255, "min": 0.9}}])
    assert run.ends == {"a": "data"} and "foreground" in run["a"]["message"]


@pytest.mark.parametrize(
    ("keys", "mended"), [({"mean": 127.5, "std": 51}, r"\[0.5\], std: \[0.2\]"), ({"std": 255}, "1")]
)
def test_scaling_for_bytes_is_refused_with_the_right_numbers(keys, mended):
    with pytest.raises(ValidationError, match=f"0…255.*{mended}"):
        read_batches(format="images", folder="in", **keys)


@pytest.mark.parametrize(("rounding", "first"), [("down", [0, 1, 2]), ("even", [0, 2, 2])])
def test_an_odd_margin_is_rounded_as_stated(tmp_path, rounding, first):
    for margin in (1, 3, 5):
        save(tmp_path / f"{margin}.png", [range(margin + 1)])
    batches = read_batches(format="images", folder=tmp_path, crop=1, crop_rounding=rounding)
    assert [round(batch.inputs["image"].max() * 255) for batch in batches] == first


def test_a_turned_photo_needs_a_sign_of_which_way_up_its_mask_is(tmp_path):
    def read(turn, mask, mask_turn=None, **keys):
        save(tmp_path / "in/a.png", turn=turn)
        save(tmp_path / "masks/a.png", mask, mask_turn)
        (batch,) = read_batches(format="images", folder=tmp_path / "in", masks=tmp_path / "masks", **keys)
        return np.array_equal(batch.inputs["image"][:, 0], batch.samples.labels)

    assert read(6, np.rot90(HALVES, -1)) and read(3, HALVES, mask_turn=3)
    assert read(3, HALVES, upright=False) and read(3, HALVES[::-1, ::-1], upright=True)
    for turn in (2, 3, 6):
        with pytest.raises(DataError, match="`upright: false`"):
            read(turn, HALVES)


def test_numbered_folders_that_a_model_knows_in_another_order_are_a_doubt(project):
    for place, name in enumerate(sorted(map(str, range(1, 12)))):
        save(project / f"text/{name}/a.png", [[place]])
        save(project / f"ids/{name}/a.png", [[int(name)]])
    project.write("code.py", MODELS)
    datasets = {"ids": {"folder": "ids"}, "text": {"folder": "text"}, "sorted": {"folder": "text", "classes": "sorted"}}
    datasets["listed"] = {"folder": "ids", "classes": list(range(12))}
    checks = [{"mode": "top_k", "min_accuracy": 0}, {"mode": "accuracy", "min": 0}]
    keys = {"model": "code.py:by_shade", "compare": checks}
    run = project.run([{"name": name, **keys, "dataset": {"format": "images", **x}} for name, x in datasets.items()])
    assert run.ends == {"ids": "passed", "text": "failed", "sorted": "passed", "listed": "passed"}
    assert [run.metrics(name)["accuracy"] for name in ("ids", "sorted", "listed")] == [1, 1, 1]
    assert all("`classes: sorted`" in check["warnings"][0] for check in run["text"]["checks"][:2])


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_classes_do_not_depend_on_how_accents_are_stored(tmp_path, form):
    for name in ("été", "fin"):
        save(tmp_path / spell(form, name) / "a.png")
    assert list(read_labels(folder=tmp_path).items()) == [("fin/a.png", 0), (spell(form, "été/a.png"), 1)]
    assert list(read_labels(folder=tmp_path, classes=["été", "fin"]).values()) == [1, 0]
    assert LabelColumn(["fin", spell(form, "été")], None).parse_labels(["été", spell("NFD", "été")]).tolist() == [1, 1]


CATEGORIES = {1: "person", 3: "café table", 7: "tv"}


def write_coco(folder, file_name="a.png", **image):
    boxes = [{"image_id": 1, "category_id": each, "bbox": [10 * each, 0, 5, 5]} for each in CATEGORIES]
    categories = [{"id": each, "name": name} for each, name in CATEGORIES.items()]
    images = [{"id": 1, "file_name": file_name, **image}]
    (folder / "coco.json").write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    return {"format": "coco", "annotations": str(folder / "coco.json"), "folder": str(folder)}


@pytest.mark.parametrize(
    ("keys", "classes"),
    [
        ({}, [1, 3, 7]),
        ({"classes": "sorted"}, [0, 1, 2]),
        ({"classes": ["__background__", spell("NFD", "Café_table"), "person"]}, [2, 1]),
        ({"classes": ["forklift", "tv"], "categories": ["tv"]}, [1]),
        ({"categories": ["person", "tv"]}, [1, 7]),
        ({"classes": ["person", "café table", "tvmonitor"]}, "boxes of 'tv'.*`categories`"),
        ({"categories": ["persons"]}, "'persons'.*'person'"),
    ],
)
def test_a_detector_may_know_other_classes_than_the_file(tmp_path, keys, classes):
    save(tmp_path / spell("NFD", "val/é.png"))
    keys = write_coco(tmp_path, "val\\é.png") | keys
    if isinstance(classes, str):
        with pytest.raises(DataError, match=classes):
            read_batches(**keys)
    else:
        (label,) = read_batches(**keys)[0].samples.labels
        assert (label["classes"].tolist(), len(label["boxes"])) == (classes, len(classes))


def test_a_turned_photo_needs_a_sign_of_which_way_up_its_boxes_are(tmp_path):
    save(tmp_path / "a.png", turn=6)
    for size, keys in (((3, 4), {}), ((4, 3), {"upright": False})):
        (batch,) = read_batches(**write_coco(tmp_path, width=size[0], height=size[1]), **keys)
        assert batch.inputs["image"].shape[:1:-1] == size
    save(tmp_path / "a.png", turn=3)
    with pytest.raises(DataError, match=r"a\.png.*`upright: true`"):
        read_batches(**write_coco(tmp_path, width=4, height=3))


def test_a_detector_that_counts_from_zero_is_named_as_the_cause(project):
    save(project / "a.png")
    boxes = [[[10 * each, 0, 10 * each + 5, 5] for each in CATEGORIES]]
    found = {"boxes": boxes, "scores": [[0.9, 0.8, 0.7]], "classes": [[0, 1, 2]]}
    dataset = write_coco(project.root)
    keys = {"actual": found, "expected": found, "compare": {"mode": "map", "max_drop": 0.01}}
    datasets = {"ids": dataset, "sorted": dataset | {"classes": "sorted"}}
    run = project.run([{"name": name, **keys, "dataset": each} for name, each in datasets.items()])
    assert (run.ends, run.metrics("sorted")["value"]) == ({"ids": "failed", "sorted": "passed"}, 1)
    assert "`classes: sorted`" in run["ids"]["checks"][0]["warnings"][0]


def test_box_labels_in_json_and_more_boxes_than_count(project):
    boxes = [[x, 0, x + 1, 1] for x in range(150)]
    label, found = {"boxes": boxes, "classes": [1] * 150}, {"boxes": boxes, "scores": [1] * 150, "classes": [1] * 150}
    cases = []
    for count, most in ((1, 150), (2, 150), (2, 100)):
        project.write(f"{count}.json", json.dumps([label] * count))
        keys = {"actual": {key: [value] * count for key, value in found.items()}, "labels": f"{count}.json"}
        cases.append({"name": f"{count}-{most}", **keys, "compare": {"mode": "map", "min": 1, "max_boxes": most}})
    run = project.run(cases)
    assert run.ends == {"1-150": "passed", "2-150": "passed", "2-100": "data"}
    assert "`max_boxes`" in run["2-100"]["message"]


@pytest.mark.parametrize(
    ("size", "words"), [((12000, 1), "would make it 3072000×256, past the limit"), ((20000, 9000), "is too large")]
)
def test_an_image_that_would_fill_the_memory_is_refused(tmp_path, size, words):
    Image.new("1", size).save(tmp_path / "a.png")
    with pytest.raises(DataError, match=words) as refusal:
        read_batches(format="images", folder=tmp_path, resize=256, crop=224)
    assert "a.png" in str(refusal.value) and "damaged" not in str(refusal.value)


def test_links_that_lead_back_list_no_image_twice(tmp_path):
    save(tmp_path / "in/cat/a.png")
    save(tmp_path / "elsewhere/b.png")
    for link, target in (
        ("in/cat/self", "."),
        ("in/cat/up", ".."),
        ("in/dog", "../elsewhere"),
        ("elsewhere/in", "../in"),
    ):
        (tmp_path / link).symlink_to(target)
    batches = read_batches(format="images", folder=tmp_path / "in")
    assert [name for batch in batches for name in batch.samples.names] == ["cat/a.png", "dog/b.png"]
