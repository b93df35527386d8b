"""Each metric gives the figure of the library that defines it, on awkward data."""

import jiwer
import numpy as np
import pytest
import sacrebleu
from scipy import stats
from sklearn import metrics

import orchestrator

import oracles

SEEDS = pytest.mark.parametrize("seed", range(5))
WORDS = ["the", "a", "An", "cat", "Dog,", "sat.", "it's", "on", "mat", "(tree)", "3.5", "-", "well-known"]


def value(mode, answers, labels, **options):
    found = orchestrator.compare(answers, mode=mode, labels=labels, min=-1, **options).metrics["value"]
    return pytest.approx(found, abs=1e-9)


def texts(random, words=WORDS, count=30):
    """Some answers and some labels are empty, and some spaces are doubled or tabs."""
    labels = [random.choice(words, random.integers(0, 12)) for _ in range(count)]
    answers = [
        [random.choice(words) if random.random() < 0.2 else x for x in label if random.random() < 0.9]
        for label in labels
    ]
    gaps = random.choice([" ", " ", " ", "  ", "\t"], count)
    return [gap.join(answer) for gap, answer in zip(gaps, answers, strict=True)], [" ".join(label) for label in labels]


@SEEDS
@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
def test_classes_that_only_one_side_has(seed, average):
    random = np.random.default_rng(seed)
    labels = random.choice([0, 1, 2, 5], 60, p=[0.5, 0.3, 0.17, 0.03])
    scores = (random.normal(size=(60, 7)) + np.eye(7)[labels]).round(1)
    scores[:, 5] = -9
    ids, names = scores.argmax(axis=1), np.array(list("abcdefg"))
    wanted = metrics.f1_score(labels, ids, average=average, zero_division=0)
    for answers, truth in ((ids, labels), (ids.astype("f4"), labels), (scores, labels), (names[ids], names[labels])):
        assert value("f1", answers, truth, average=average) == wanted
        assert value("accuracy", answers, truth) == metrics.accuracy_score(labels, ids)


@SEEDS
def test_one_score_with_ties(seed):
    random = np.random.default_rng(seed)
    labels = random.integers(0, 2, 50)
    chance = ((random.random(50) + labels / 2) / 1.5).round(1)
    for scores in (chance, chance[:, None], np.stack([1 - chance, chance], axis=1)):
        assert value("auc", scores, labels) == metrics.roc_auc_score(labels, chance)
    assert value("f1", chance, labels, average="binary") == metrics.f1_score(labels, chance > 0.5)
    assert value("accuracy", 10 * chance - 5, labels, threshold=0) == metrics.accuracy_score(labels, chance > 0.5)


@SEEDS
def test_masks_of_any_size(seed):
    random = np.random.default_rng(seed)
    masks = [random.choice([0, 1, 3, 255], (height, 9)) for height in random.integers(2, 9, 6)]
    masks[2][:] = 255
    scores = [random.normal(size=(5, *mask.shape)) + 2 * (np.arange(5)[:, None, None] == mask) for mask in masks]
    truth = np.concatenate([mask[mask != 255] for mask in masks])
    guess = np.concatenate([each.argmax(axis=0)[mask != 255] for each, mask in zip(scores, masks, strict=True)])
    for mode, library in (("iou", metrics.jaccard_score), ("dice", metrics.f1_score)):
        for average in ("macro", "micro"):
            assert value(mode, scores, masks, axis=1, ignore=255, average=average) == library(
                truth, guess, average=average
            )


@SEEDS
@pytest.mark.parametrize("shape", [(40,), (10, 4)])
def test_numbers_with_ties_and_a_large_offset(seed, shape):
    random = np.random.default_rng(seed)
    labels = random.normal(size=shape).round(1) + 1e6
    answers = labels + random.normal(size=shape).round(1)
    a, b = answers.ravel(), labels.ravel()
    assert value("mae", answers, labels) == metrics.mean_absolute_error(b, a)
    assert value("rmse", answers, labels) == metrics.root_mean_squared_error(b, a)
    assert value("pearson", answers, labels) == stats.pearsonr(a, b).statistic
    assert value("spearman", answers, labels) == stats.spearmanr(a, b).statistic


@SEEDS
def test_transcripts_and_translations(seed):
    random = np.random.default_rng(seed)
    answers, labels = texts(random, [*WORDS, "naïve", "東京", "«да»"])
    assert value("wer", answers, labels) == jiwer.wer(labels, answers)
    assert value("cer", answers, labels) == jiwer.cer(labels, answers)
    dashes = jiwer.SubstituteRegexes({"-": " "})
    plain = jiwer.Compose(
        [jiwer.ToLowerCase(), dashes, jiwer.RemovePunctuation(), jiwer.RemoveWhiteSpace(replace_by_space=True)]
    )
    assert value("wer", answers, labels, normalize=True) == jiwer.wer(plain(labels), plain(answers))
    assert value("bleu", answers, labels) == sacrebleu.corpus_bleu(answers, [labels]).score / 100
    others = texts(random)[1]
    wanted = sacrebleu.corpus_bleu(answers, [labels, others], tokenize="char").score / 100
    assert value("bleu", answers, np.stack([labels, others], axis=1), tokenize="char") == wanted


def test_bleu_is_smoothed_where_no_long_run_matches():
    answers, labels = ["a b c x d e"], ["a b c d e f"]
    assert value("bleu", answers, labels) == sacrebleu.corpus_bleu(answers, [labels]).score / 100


CHINESE = (
    ["今天北京的天气很好。", "他说“iPhone 15”卖 5999 元。"],
    ["今天南京的天气很好。", "他说“iPhone 16”卖 5999 元。"],
)
JAPANESE = ["今日はとても天気がいいですね。"], ["明日はとても天気がいいですね。"]
THAI = ["วันนี้อากาศดีมาก"], ["วันนี้อากาศดีจัง"]


@pytest.mark.parametrize(("pair", "tokenize"), [(CHINESE, "zh"), (JAPANESE, "char"), (THAI, "char")])
def test_scripts_without_spaces(pair, tokenize):
    answers, labels = pair
    assert value("bleu", answers, labels) == sacrebleu.corpus_bleu(answers, [labels], tokenize=tokenize).score / 100
    for mode in ("bleu", "rouge", "answer_f1"):
        assert value(mode, labels, labels) == 1
        assert 0.6 < value(mode, answers, labels).expected < 1
    assert 0 < value("wer", answers, labels).expected < 0.2


def test_a_character_is_a_word_only_in_those_scripts():
    answers, labels = ["我用 Python 写字"], ["我用 Python 写书。"]
    assert value("wer", answers, labels, normalize=True) == 1 / 5
    assert value("rouge", answers, labels) == 4 / 5
    assert value("answer_f1", answers, labels) == 4 / 5
    assert value("answer_match", ["北京"], ["北京。"]) == 1
    assert value("wer", answers, labels, tokenize="none") == jiwer.wer(labels, answers)
    answers, labels = ["we flew from 名古屋 to Oslo on a cold day"], ["we flew from 北海道 to Oslo on a very cold day"]
    assert value("wer", answers, labels) == jiwer.wer(labels, answers)
    assert value("bleu", answers, labels) == sacrebleu.corpus_bleu(answers, [labels]).score / 100


def test_bleu_on_labels_too_short_for_four_orders():
    assert value("bleu", ["你好", "yes"], ["你好", "yes"]) == 1
    assert value("bleu", ["a b c"], ["a b d"]) == sacrebleu.sentence_bleu("a b c", ["a b d"]).score / 100
    assert value("bleu", ["a b"], ["a b c d"]) == 0


def test_normalize_parts_words_at_dashes_and_composes_accents():
    for mode in ("wer", "cer"):
        assert value(mode, ["a well known caf\u00e9 its"], ["A well-known\u2014Cafe\u0301, it's"], normalize=True) == 0
    assert value("wer", ["cafe noir"], ["cafe\u0301 noir"], normalize=True) == 0.5
    for mode in ("rouge", "answer_match"):
        assert value(mode, ["caf\u00e9"], ["cafe\u0301"]) == 1


@pytest.mark.parametrize("variant", ["rougeL", "rougeLsum"])
def test_rouge_by_stems_and_by_lines(variant):
    from rouge_score.rouge_scorer import RougeScorer

    answers, labels = texts(np.random.default_rng(0), [*WORDS, "\n", "\n", "cats", "running", "runs", "was", "wa"])
    answers = ["\n".join(reversed(each.replace("runs", "running").split("\n"))) for each in answers]
    scorer = RougeScorer([variant], use_stemmer=True)
    scores = [scorer.score(*pair)[variant].fmeasure for pair in zip(labels, answers, strict=True)]
    assert value("rouge", answers, labels, variant=variant, stem=True) == np.mean(scores)


@pytest.mark.parametrize("places", ["BIES", "BILU", "BMES"])
def test_an_entity_needs_both_its_ends_where_labels_mark_them(places):
    """The figures are those of seqeval's strict mode."""

    def spell(*sentences):
        return [np.array(each.translate(str.maketrans("BIES", places)).split()) for each in sentences]

    labels = spell("O O", "B-x E-x O S-y", "B-x I-x E-x")
    assert value("entity_f1", labels, labels) == 1
    assert value("entity_f1", spell("O O", "I-x I-x O B-y", "B-x I-x I-x"), labels) == 0
    assert value("entity_f1", spell("I-x O", "B-x E-x O B-y", "B-x I-y E-x"), labels) == 2 / 4


def test_labels_that_mark_only_starts_take_answers_in_any_scheme():
    assert value("entity_f1", [["B-x", "E-x", "S-y"]], [["B-x", "I-x", "B-y"]]) == 1


def test_a_stray_end_in_the_labels_does_not_leave_the_other_entities_unjudged():
    with pytest.raises(ValueError, match="only 1 of 10 entities have both ends marked"):
        value("entity_f1", [["O"] * 9 + ["S-x"]], [["B-x"] * 9 + ["S-x"]])


@SEEDS
def test_rouge(seed):
    from rouge_score.rouge_scorer import RougeScorer

    answers, labels = texts(np.random.default_rng(seed))
    scores = [RougeScorer(["rougeL"]).score(*pair)["rougeL"].fmeasure for pair in zip(labels, answers, strict=True)]
    assert value("rouge", answers, labels) == np.mean(scores)
    assert value("rouge", ["हिन्दी भाषा", "привет"], ["हिन्दी लिपि", "Привет!"]) == 0.75


@pytest.mark.heavy
@SEEDS
def test_answers(seed):
    random = np.random.default_rng(seed)
    answers, first = texts(random, WORDS[:6])
    labels = [[label, *(f"{label} {label[:5]}",) * random.integers(0, 2)] for label in first]
    for mode, wanted in zip(("answer_f1", "answer_match"), oracles.squad_figures(answers, labels), strict=True):
        assert value(mode, answers, labels).expected == pytest.approx(wanted, abs=1e-6)  # It computes in float32.


@SEEDS
@pytest.mark.parametrize("places", ["BI", "IE"])
def test_entities_with_one_end_marked_however_ill_formed(seed, places):
    random = np.random.default_rng(seed)
    tags = np.array(["O", *(f"{place}-{kind}" for place in places for kind in ("PER", "LOC"))])
    labels = [random.integers(0, len(tags), length) for length in random.integers(1, 15, 30)]
    answers = [
        np.where(random.random(len(each)) < 0.8, each, random.integers(0, len(tags), len(each))) for each in labels
    ]
    named = [[tags[each] for each in side] for side in (answers, labels)]
    wanted = oracles.conlleval_f1(*named)
    assert value("entity_f1", answers, labels, classes=tags.tolist()) == wanted
    assert value("entity_f1", *named) == wanted


@SEEDS
@pytest.mark.parametrize(("images", "classes", "strays"), [(40, 6, 4), (3, 1, 400)])
def test_map_with_crowds_ties_empty_images_and_too_many_detections(seed, images, classes, strays):
    random = np.random.default_rng(seed)
    truth = oracles.labelled_boxes(random, images, classes)
    found = oracles.detected_boxes(random, truth, classes, strays)
    figures = orchestrator.compare(found, mode="map", labels=truth, min=0).metrics
    assert [figures[name] for name in ("value", "map50", "map75")] == pytest.approx(
        oracles.coco_figures(found, truth), abs=1e-9
    )


def test_map_of_no_detections_and_in_each_format():
    truth = [{"boxes": [[10, 20, 30, 60]], "classes": [1]}]
    assert value("map", [{"boxes": [], "scores": [], "classes": []}], truth) == 0
    for box_format, box in {"xyxy": [10, 20, 30, 60], "xywh": [10, 20, 20, 40], "cxcywh": [20, 40, 20, 40]}.items():
        found = [{"boxes": [box], "scores": [0.5], "labels": [1.0]}]
        assert value("map", found, truth, box_format=box_format, classes="labels") == 1
