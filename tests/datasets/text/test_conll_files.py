import re

import pytest

from orchestrator.common.errors import DataError
from orchestrator.datasets.text.conll_files import ConllFile

TAGS = ["O", "B-PER", "B-LOC"]
SENTENCES = ["Zoë/B-PER likes/O Bonn/B-LOC", "#/O 1/O"]


def read(tmp_path, text, classes=TAGS, word_column=None, tag_column=None, comments=None):
    (path := tmp_path / "a.txt").write_text(text, newline="")
    file = ConllFile(path, "utf-8", classes, word_column, tag_column, comments)
    return [" ".join(f"{word.text}/{classes[word.tag]}" for word in sentence) for sentence in file.read_sentences()]


def lay_out(line, above="", start=1):
    """Write the sentences with each word on such a line."""
    blocks = (enumerate((word.split("/") for word in each.split()), start) for each in SENTENCES)
    return "\n".join(above + "".join(line.format(i, *word) + "\n" for i, word in block) for block in blocks)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        pytest.param(lay_out("{0}\t{1}\t{2}", start=0), {}, id="wikineural"),
        pytest.param(lay_out("{0}\t{1}\t{2}\t-\tsam", "# sent_id = 1\n# text = a b O\n"), {}, id="universal-ner"),
        pytest.param(lay_out("{0}\t{1}\t{2}\tO", "#\ta.de vom 1.2.\t[2020]\t\n"), {"tag_column": 3}, id="germeval"),
        pytest.param("-DOCSTART- -X- -X- O\n\n" + lay_out("{1} NN I-NP {2}"), {}, id="conll-2003"),
        pytest.param(lay_out("{1} N {2}", "-DOCSTART- -DOCSTART- O\n"), {}, id="conll-2002"),
        pytest.param(lay_out("{1} _ _ {2}", "# id 5f-2\tdomain=en\n"), {}, id="multiconer"),
        pytest.param(lay_out("{2}\t{1}"), {}, id="tag-first"),
        pytest.param(lay_out("{1} NN\t{2}"), {}, id="tabs-and-spaces"),
        pytest.param(lay_out("{1}\t{2}\t\t\r"), {}, id="spreadsheet"),
        pytest.param(lay_out("doc/1 0 {0} {1} {2}", "#begin document (doc/1); part 0\n"), {"word_column": 4}, id="ids"),
        *(
            pytest.param(lay_out("{1} {2}", f"{comment}\n"), {}, id=comment)
            for comment in ("# 1", "# sentence 1", "# note", "#", "#id=1", "# label = O", "# made in the USA")
        ),
    ],
)
def test_each_layout_gives_the_same_sentences(tmp_path, text, keys):
    assert read(tmp_path, text, **keys) == SENTENCES


def test_conll_u_gives_its_words_without_contractions_and_empty_nodes(tmp_path):
    rows = [("1-2", "du", "_"), (1, "de", "ADP"), (2, "le", "DET"), ("2.1", "x", "DET"), (3, "25 000", "NUM")]
    text = "# text = du 25 000\n" + "".join(f"{i}\t{word}\tl\t{tag}\t_\t_\t3\tdet\t_\t_\n" for i, word, tag in rows)
    assert read(tmp_path, text, ["ADP", "DET", "NUM"]) == ["de/ADP le/DET 25 000/NUM"]


def test_words_that_look_like_something_else(tmp_path):
    assert read(tmp_path, "#bonn B-LOC\n#x O\n\n1-2 O\n3.5 O\nx O\n") == ["#bonn/B-LOC #x/O", "1-2/O 3.5/O x/O"]
    assert read(tmp_path, "17 O\n5 B-PER\n") == ["17/O 5/B-PER"]


def test_the_classes_choose_between_two_tasks(tmp_path):
    text = "Zoë B-NP B-PER\nsings B-VP O\n. O O\n"
    assert read(tmp_path, text, ["O", "B-NP", "B-VP"]) == ["Zoë/B-NP sings/B-VP ./O"]


def test_tags_match_however_their_accents_are_composed(tmp_path):
    assert read(tmp_path, "a B-R\u00c9G\nb B-RE\u0301G\n", ["O", "B-RE\u0301G"]) == ["a/B-RE\u0301G b/B-RE\u0301G"]


def test_comments_settles_a_line_that_could_be_either(tmp_path):
    text = "# 1\n#bonn 2\nis 0\n"
    assert read(tmp_path, text, comments=True) == ["#bonn/B-LOC is/O"]
    assert read(tmp_path, text, comments=False) == ["#/B-PER #bonn/B-LOC is/O"]


@pytest.mark.parametrize(
    ("text", "keys", "words"),
    [
        (lay_out("{0}\t{1}\t{2}\tO"), {}, "columns 3 and 4 hold `classes`; say which has the tags with `tag_column`"),
        ("1 a B-OTH O\n2 b I-OTH O\n3 c O O\n", {}, "`tag_column`"),
        ("1 a B-OTH B-LOC\n2 b B-PER O\n3 c O O\n", {}, "`tag_column`"),
        (lay_out("doc/1 {0} {1} {2}"), {}, "column 1 could hold ids or words; say which has the words with `word_"),
        (lay_out("1-{0} {1} {2}"), {}, "`word_column`"),
        (lay_out("{0} {2}"), {}, "no column of words"),
        (lay_out("{1} {2}"), {"tag_column": 3}, "`tag_column` is 3, and its lines have 2 columns"),
        ("a O\n\n#bonn B-LCO\nb O\n", {}, "a.txt:3: '#bonn B-LCO': it could be a comment or a word; say `comments"),
        ("a O\n\n#bonn\nb O\n", {}, "a.txt:3: '#bonn': it could be"),
        ("a 0\n\n# 1\nb 0\n", {}, "a.txt:3: '# 1': it could be"),
        ("a O\n# 1\nb O\n", {}, "a.txt:2: '# 1': 1 is not one of the 3 `classes`"),
        ("1\ta\tO\n2\t\tO\n", {}, "a.txt:2: '2\\t\\tO': the word is missing"),
    ],
)
def test_what_could_be_read_in_two_ways_is_an_error(tmp_path, text, keys, words):
    with pytest.raises(DataError, match=re.escape(words)):
        read(tmp_path, text, **keys)


def test_a_suite_states_the_columns_and_the_encoding(project):
    project.write("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nzoe\nbonn\n")
    project.write("a.txt", lay_out("{0} x {1} {2} O").encode("latin-1"))
    project.write("code.py", "def tag(input_ids): return (input_ids == 5) + 2 * (input_ids == 6)")
    dataset = {"format": "conll", "file": "a.txt", "tokenizer": "vocab.txt", "classes": TAGS}
    stated = {**dataset, "word_column": 3, "tag_column": 4, "encoding": "latin-1"}
    case = {"model": "code.py:tag", "compare": {"mode": "entity_f1", "min": 1}}
    run = project.run([{"name": "stated", "dataset": stated, **case}, {"name": "bare", "dataset": dataset, **case}])
    assert run.ends == {"stated": "passed", "bare": "data"}, run.stderr
    assert "name its `encoding`" in run["bare"]["message"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (lay_out("t{0}\t{1}\t{2}"), "column 1 could hold ids"),
        ("NNP Zoë B-PER\nVBZ sings O\n", "column 1 could hold tags"),
        ("Zoë\tNN\tB-PER\nin\tIN\tO\nNew York\tO\n", "a.txt:3: 'New York.*it has 2 columns"),
    ],
)
def test_no_other_cell_is_taken_for_the_word(tmp_path, text, words):
    with pytest.raises(DataError, match=words):
        read(tmp_path, text)


def test_a_word_may_hold_the_mark_of_a_document(tmp_path):
    assert read(tmp_path, "-DOCSTART- O\n\na O\nx-DOCSTART- O\n") == ["a/O x-DOCSTART-/O"]
