import numpy as np
import pytest

from orchestrator import compare

SCORES = np.eye(2)[::-1]  # By whether a row is right, with labels of 0.


def bounds_of(both, lost, gained, neither=0, **gates):
    counts = both, lost, gained, neither
    model, reference = (SCORES[np.repeat(right, counts)] for right in ([1, 0, 1, 0], [1, 1, 0, 0]))
    return compare(model, reference, "top_k", labels=np.zeros(sum(counts), int), confidence=0.95, **gates)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("rows", "both", "lost", "gained"),
    [
        (872, 0.897, 0.014, 0.008),
        (100, 0.88, 0.02, 0),
        (100, 0.87, 0.03, 0),
        (30, 0.9, 0.09, 0),
        (5000, 0.7, 0.05, 0.05),
        (200, 0.9, 0, 0.01),
    ],
)
def test_the_ratio_bound_covers_the_truth(rows, both, lost, gained):
    draws = np.random.default_rng(0).multinomial(rows, [both, lost, gained, 1 - both - lost - gained], 4000)
    outcomes, counts = np.unique(draws, axis=0, return_counts=True)
    bounds = np.array([bounds_of(*each, min_relative=0).metrics["lower_bound"] for each in outcomes.tolist()])
    assert counts[bounds <= (both + gained) / (both + lost)].sum() / 4000 >= 0.945


def test_a_few_samples_that_all_agree_prove_little():
    few, many = (bounds_of(rows, 0, 0, min_relative=0).metrics["lower_bound"] for rows in (20, 2000))
    assert few < 0.9 < many < 1


def test_the_bound_on_an_accuracy_is_clopper_and_pearsons():
    assert bounds_of(50, 0, 0, min_accuracy=0).metrics["lower_bound"] == pytest.approx(0.05 ** (1 / 50), abs=0.002)
    assert bounds_of(0, 50, 0, min_accuracy=0).metrics["lower_bound"] == 0


@pytest.mark.parametrize("further", [{}, {"min_relative": 0.5}, {"max_drop": 0.5}])
def test_a_further_gate_never_turns_top_k_green(further):
    assert not bounds_of(10, 0, 0, min_accuracy=0.95, **further)
    assert bounds_of(100, 0, 0, min_accuracy=0.95, **further)


def test_top_k_has_the_gates_and_the_bounds_of_accuracy():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=(40, 50))
    reference = 3 * np.eye(3)[labels] + random.normal(size=(40, 50, 3))
    model = reference.copy()
    model[:4] = np.roll(model[:4], 1, axis=-1)  # Whole samples are wrong, so their rows are not independent.
    gates = {"labels": labels, "min": 0.5, "min_relative": 0.5, "max_drop": 0.5, "confidence": 0.95}
    own, metric = (compare(model, reference, mode, **gates).metrics for mode in ("top_k", "accuracy"))
    bounds = [metric[name] for name in ("value_bound", "relative_bound", "drop_bound")]
    assert [own[name] for name in ("accuracy_bound", "relative_bound", "drop_bound")] == pytest.approx(bounds, abs=0.01)
    assert own["relative"] - own["relative_bound"] > 0.08


def test_an_undecided_gate_lists_its_samples_and_says_how_many_would_decide(project):
    project.write("code.py", """
        import numpy as np
        def right_unless(wrong): return lambda i: np.eye(2)[1 - np.isin(i % 200, wrong)]
        old, new = right_unless([1, 2]), right_unless([2, 3, 4])
    """)  # fmt: skip

    def case(rows):
        dataset = {"format": "arrays", "inputs": {"i": list(range(rows))}, "labels": {"fill": 1}, "batch": 64}
        check = {"mode": "top_k", "min_relative": "99%", "confidence": 0.95}
        return [
            {
                "name": "a",
                "model": "code.py:new",
                "reference": {"model": "code.py:old"},
                "dataset": dataset,
                "compare": check,
            }
        ]

    (check,) = project.run(case(200))["a"]["checks"]
    kinds = {sample["row"]: sample["kind"] for sample in check["explanation"]["samples"]}
    assert (check["passed"], kinds) == (False, {1: "gained", 2: "wrong", 3: "lost", 4: "lost"})
    assert project.run(case(check["metrics"]["samples_needed"] // 200 * 200 + 400)).code == 0
