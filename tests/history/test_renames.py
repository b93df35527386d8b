import pytest

from made_up_runs import add_run, case


def scoring(name, **accuracies):
    checks = {f"top_k on {output}": {"accuracy": accuracy} for output, accuracy in accuracies.items()}
    return case(name, checks=checks, digests={"data": "same"})


@pytest.mark.grid
@pytest.mark.parametrize(
    ("renamed", "formerly"),
    [
        ([scoring("a", z=0.9, w=0.6), scoring("b", y=0.7)], []),
        ([scoring("a", z=0.8, w=0.6), scoring("b", y=0.7)], ["top_k on y: accuracy"]),
        ([scoring("d", y=0.7), scoring("c", y=0.9, x=0.6)], []),
        ([scoring("d", y=0.65), scoring("c", y=0.9, x=0.6)], ["b"]),
        ([scoring("a", y=0.9, x=0.6, more=0.1), scoring("b", y=0.7), scoring("new", y=0.1)], []),
        ([scoring("a", y=0.9), case("other", accuracy=0.1, digests={"data": "other"})], []),
    ],
    ids=["outputs", "outputs, worse", "cases", "cases, worse", "additions", "removals"],
)
def test_a_figure_is_followed_across_a_new_name(kept, review, renamed, formerly):
    add_run(kept, 0, [scoring("a", y=0.9, x=0.6), scoring("b", y=0.7)])
    for number in (1, 2):
        add_run(kept, number, renamed)
        assert [change.formerly for change in review().standing] == formerly


def test_renaming_in_real_runs(project, kept):
    def gate_after(name, output, right):
        answers = {"actual": {output: [1] * right + [0] * (10 - right)}, "labels": [1] * 10}
        project.run([{"name": name, **answers, "compare": {"mode": "accuracy", "min": 0.1}}], "--history", kept)
        return project.cli("history", kept, "--gate", out="trend")

    assert [gate_after("a", output, 9).code for output in "yz"] == [0, 0]
    worse = gate_after("b", "z", 5)
    assert worse.code == 1 and "0.9 → 0.5" in worse.stderr and "renamed from: a" in worse.stderr
    vanished = gate_after("b", "y", 9)
    assert vanished.code == 1 and "no longer measured" in vanished.stderr


def test_a_renamed_case_continues_one_from_before_imports_were_followed(kept, review):
    add_run(kept, 0, [case("a", accuracy=0.9, digests={"data": "same"})])
    add_run(kept, 1, [case("b", accuracy=0.5, digests={"data": "same+imports"})])
    assert [(change.formerly, change.edited) for change in review().standing] == [("a", [])]
