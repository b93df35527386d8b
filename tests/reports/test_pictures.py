"""What an open case shows of its checks."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix

from decoders import save_decoder, save_tokenizer
from pages import ATTACK, cells_of, visit_case, what_overflows
from project import passing
from sweeping import run_kernels, sweep

pytestmark = pytest.mark.heavy

CLASSES = ["dull", "fine", "<b>great"]
LABELS = np.arange(1000) % 3
THEIRS = np.where(np.arange(1000) % 100 == 1, (LABELS + 1) % 3, LABELS)
OWN = np.where(np.arange(1000) % 4 == 0, (LABELS + 2) % 3, LABELS)
LONG = "and so on " * 80
CODE = """
import time
import numpy as np
def answers(text, file): return np.eye(3)[np.load(file)[[int(each.split()[1]) for each in text]]]
def own(text): return answers(text, __file__[:-7] + "own.npy")
def theirs(text): return answers(text, __file__[:-7] + "theirs.npy")
def waits(x):
    time.sleep(x.size / 1e4)
    return x
def detects(image):
    return {"boxes": [[[10, 10, 50, 40], [60, 20, 90, 50]]], "scores": [[0.9, 0.8]], "classes": [[1, 1]]}
def segments(image): return (image[:, 0] > 0.5).astype(np.int64)
"""


def write_images(project):
    """Red on the left. Its mask puts that border elsewhere, and leaves the top rows unlabelled."""
    pixels, mask = np.zeros((60, 100, 3), "u1"), np.zeros((60, 100), "u1")
    pixels[:, :50, 0], mask[:, :40], mask[:5] = 255, 1, 255
    for folder, values in (("images", pixels), ("masks", mask)):
        (project / folder).mkdir()
        Image.fromarray(values).save(project / folder / "a.png")
    boxes = [{"image_id": 1, "category_id": 1, "bbox": box} for box in ([10, 10, 40, 30], [5, 45, 20, 10])]
    coco = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": boxes,
        "categories": [{"id": 1, "name": ATTACK}],
    }
    project.write("coco.json", json.dumps(coco))


@pytest.fixture(scope="module")
def run(module_project):
    project = module_project
    project.write("code.py", CODE)
    project.write("rows.tsv", "text\tlabel\n" + "".join(f"film {i}\t{CLASSES[x]}\n" for i, x in enumerate(LABELS)))
    np.save(project / "own.npy", OWN)
    np.save(project / "theirs.npy", THEIRS)
    write_images(project)
    table = {"format": "text", "file": "rows.tsv", "column": "text", "label": "label", "classes": CLASSES, "batch": 100}
    films = {"model": "code.py:own", "reference": {"model": "code.py:theirs"}, "dataset": table}
    gate = {"min_relative": "99%", "confidence": 0.95}
    project.write("prompts.tsv", "prompt\nt3 t4\nt5 t9 t2\nt7\n")
    tokenizer = save_tokenizer(project / "tokenizer.json")
    timed = {"iterations": 8, "warmup": 1, "max_ratio": 50}
    noise = {"random": "normal", "shape": [300, 400]}
    cases = [
        {"name": "top_k", **films, "compare": {"mode": "top_k", **gate}},
        {"name": "accuracy", **films, "compare": {"mode": "accuracy", **gate}},
        {
            "name": "timed",
            "model": "code.py:waits",
            "reference": {},
            "inputs": {"x": {"fill": 1.0}},
            "benchmark": {**timed, "shapes": [{"x": [1, 2]}, {"x": [1, 100]}]},
        },
        {
            "name": "entities",
            "actual": {"tags": [["B-PER", "I-PER", "O", "B-ORG"]]},
            "labels": [["I-PER", "I-PER", "O", "I-LOC"]],
            "compare": {"mode": "entity_f1", "min": 1},
        },
        passing("digits", actual={"y": [1.0000000001]}, expected={"y": [1.0]}, compare="exact"),
        passing(
            "spaces", actual={"y": ["a cat ", "a\u00a0b", LONG + "yes"]}, expected={"y": ["a cat", "a b", LONG + "no"]}
        ),
        passing("noise", actual={"y": noise}, expected={"y": {**noise, "seed": 1}}),
        passing(
            "margins",
            actual={"y": [3.0, 4.5]},
            expected={"y": [3.0, 4.0]},
            compare=[{"mode": "tolerance", "atol": x} for x in (2, 0.25)],
        ),
        {
            "name": "wer",
            "actual": {"text": ["the cat sat on a mat", LONG + "stop"]},
            "labels": ["the black cat sat on the mat", LONG + "go"],
            "compare": {"mode": "wer", "max": 0},
        },
        {
            "name": "boxes",
            "model": "code.py:detects",
            "dataset": {"format": "coco", "annotations": "coco.json", "folder": "images", "resize": 30},
            "compare": {"mode": "map", "min": 0.9},
        },
        {
            "name": "masks",
            "model": "code.py:segments",
            "dataset": {"format": "images", "folder": "images", "masks": "masks"},
            "compare": {"mode": "iou", "min": 0.99, "ignore": 255},
        },
        {
            "name": "decoder",
            "model": save_decoder(project / "noisy.onnx", noise=0.6),
            "reference": {"model": save_decoder(project / "good.onnx")},
            "dataset": {"format": "text", "file": "prompts.tsv", "column": "prompt", "tokenizer": tokenizer},
            "generate": {"max_new_tokens": 8, "stop": []},
            "compare": ["generation", {"mode": "kl", "max_mean": 1e-3}],
            "benchmark": {"iterations": 2, "counters": "average", "shapes": [{"input_ids": [1, n]} for n in (2, 9)]},
        },
    ]
    return project.run(cases)


@pytest.mark.parametrize("case_id", ["top_k", "accuracy"])
def test_all_lost_and_gained_samples_come_first_with_names_and_both_answers(browser, run, case_id):
    lost, gained = browser.show_case(run, case_id).locator(".table").all()[:2]
    for table, title, rows in (
        (lost, "Lost: worse than the reference (all 250)", (THEIRS == LABELS) & (OWN != LABELS)),
        (gained, "Gained: better than the reference (all 10)", (THEIRS != LABELS) & (OWN == LABELS)),
    ):
        assert table.locator(".caption").inner_text() == title
        assert cells_of(table) == [
            [str(i), f"film {i}", *(CLASSES[side[i]] for side in (LABELS, OWN, THEIRS))] for i in np.flatnonzero(rows)
        ]


@pytest.mark.parametrize("case_id", ["top_k", "accuracy"])
def test_the_confusion_matrix_and_the_scores(browser, run, case_id):
    stored = run[case_id]["checks"][0]["explanation"]["confusion"]
    assert stored["counts"] == confusion_matrix(LABELS, OWN).tolist()
    assert stored["reference_counts"] == confusion_matrix(LABELS, THEIRS).tolist()
    case = browser.show_case(run, case_id)
    assert cells_of(case.get_by_label("Confusion matrix"))[1] == ["dull", "250\n−81", "0\n−3", "84\n+84"]
    model, reference, bound = (float(each) for each in case.locator(".scores .num").all_inner_texts())
    assert (model, reference) == (0.75, 0.99) and 0.7 < bound < model


def test_tags_are_confused_by_their_type_whatever_the_scheme(run):
    stored = run["entities"]["checks"][0]["explanation"]["confusion"]
    cells = zip(stored["classes"], stored["counts"], strict=True)
    found = {(label, stored["classes"][i]): n for label, row in cells for i, n in enumerate(row) if n}
    assert found == {("PER", "PER"): 2, ("O", "O"): 1, ("LOC", "ORG"): 1}


def test_each_group_of_shapes_has_its_own_figures(browser, run):
    case, groups = browser.show_case(run, "timed"), run["timed"]["benchmark"]["groups"]
    for shown, group in zip(case.locator(".group").all(), groups, strict=True):
        low, high = group["median_interval_ms"]
        assert low <= group["median_ms"] <= high and group["reference_median_ms"] >= group["shapes"]["x"][1] / 10
        assert shown.locator("h4").inner_text() == f"x {group['shapes']['x']}"
        assert shown.locator("dd").all_inner_texts()[:2] == [
            f"{group['median_ms']:.4g} ms (95% interval {low:.4g} to {high:.4g} ms)",
            f"{group['reference_median_ms']:.4g} ms",
        ]
        assert f"median {group['median_ms']:.4g} ms" in run.stderr
    assert "The slowest layers, with input_ids [1, 2]" in browser.show_case(run, "decoder").inner_text()


def test_values_and_texts_that_look_alike_are_told_apart(browser, run):
    assert cells_of(browser.show_case(run, "digits").locator(".table"))[0][1:3] == ["1.0000000001", "1"]
    assert "got 1.0000000001, expected 1," in run["digits"]["message"]
    case = browser.show_case(run, "spaces")
    assert case.locator("mark").all_inner_texts() == ["␣", "\\xa0", "yes", "no"]


def test_a_margin_is_a_bar_against_its_limit(browser, run):
    failed, passed = browser.show_case(run, "margins").locator("figure.margin").all()
    for figure, share, words in ((passed, 0.25, "0.75 to spare"), (failed, 2, "missed by 1")):
        bar, limit = (figure.locator(name).bounding_box() for name in (".value", ".limit"))
        assert bar["width"] / (limit["x"] + limit["width"] / 2 - bar["x"]) == pytest.approx(share, rel=0.03)
        assert words in figure.inner_text()


def test_transcripts_mark_the_words_that_differ(browser, run):
    rows = browser.show_case(run, "wer").locator(".table tbody tr").all()
    assert [row.locator("mark").all_inner_texts() for row in rows] == [["black", "the", "a"], ["go", "stop"]]


def test_answers_show_the_token_where_they_part_and_kl_its_positions(browser, run):
    case, worst = browser.show_case(run, "decoder"), run["decoder"]["checks"][0]["explanation"]["partings"][0]
    tokens = [each.lstrip("␣") for each in case.locator("mark.parting").all_inner_texts()[:2]]
    assert tokens == [worst["token"], worst["reference_token"]]
    assert case.get_by_label("Mean KL by position").is_visible()


def picture_in(image):
    return np.asarray(
        Image.open(io.BytesIO(base64.b64decode(image.get_attribute("href").partition(",")[2]))).convert("RGBA")
    )


def test_boxes_lie_on_a_thumbnail_in_the_images_own_pixels(browser, run):
    case = browser.show_case(run, "boxes")
    label, model = case.locator(".scene svg").all()
    assert picture_in(model.locator("image")).shape == (60, 100, 4)
    assert label.locator(".stray path").get_attribute("d") == "M5.0 45.0H25.0V55.0H5.0z"
    assert model.locator(".stray path").get_attribute("d") == "M60.0 20.0H90.0V50.0H60.0z"
    assert model.locator(".box").count() == 2 and not case.page.trouble


def test_masks_lie_on_a_thumbnail_with_where_they_differ(browser, run):
    label, _, difference = map(picture_in, browser.show_case(run, "masks").locator(".scene image.mask").all())
    wrong = np.zeros((60, 100), bool)
    wrong[5:, 40:50] = True
    np.testing.assert_array_equal(difference[..., 3] > 0, wrong)
    assert not label[:5, :, 3].any() and (label[5, 39] != label[5, 40]).any()


def test_nothing_overflows_on_a_phone_and_no_label_is_clipped(browser, run):
    page = visit_case(browser, run, "noise", viewport={"width": 390, "height": 800}).page
    page.evaluate("document.querySelectorAll('details').forEach((each) => { each.open = true; })")
    assert not what_overflows(page)
    assert not page.evaluate("""() => [...document.querySelectorAll("svg[viewBox] > text")].filter((text) => {
      const [own, all] = [text, text.parentElement].map((each) => each.getBoundingClientRect());
      return Math.max(all.left - own.left, own.right - all.right, all.top - own.top, own.bottom - all.bottom) > 1;
    }).map((text) => text.textContent)""")


def test_a_checks_margins_hold_exactly_when_it_passes(run):
    for check in (check for case in run.load()["cases"] for check in case["checks"]):
        assert check["margins"] and all(each["holds"] for each in check["margins"]) == check["passed"]


def test_a_sweeps_trials_lie_over_its_sizes(project, browser):
    code = "def tail(x): return x * (2 + (x.shape[-1] > 16))"
    hostile = {"x": ["rows", f"n{ATTACK}"]}, {"rows": [1, 4], f"n{ATTACK}": [1, 600]}
    run = run_kernels(project, code, [sweep("tail", over=hostile), sweep("tail", name="line")])
    for name in ("tail", "line"):
        case = visit_case(browser, run, name, viewport={"width": 390, "height": 800})
        assert case.inner_text().count("is over 16") == 1 and not what_overflows(case.page) and not case.page.trouble
        passing, failing, ring = (case.locator(f"svg .{x}").bounding_box() for x in ("passing", "failing", "smallest"))
        assert passing["x"] + passing["width"] < ring["x"] + ring["width"] < failing["x"] + failing["width"] / 2
        assert case.get_by_role("link", name="repro/suite.yaml").get_attribute("href").endswith("/repro/suite.yaml")
