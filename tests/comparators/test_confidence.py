import numpy as np
import pytest

from orchestrator.comparators.confidence import accuracy_lower_bound, ratio_lower_bound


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
    outcomes, counts = np.unique(draws[:, :3], axis=0, return_counts=True)
    covered = [ratio_lower_bound(*each, 0.95) <= (both + gained) / (both + lost) for each in outcomes.tolist()]
    assert counts[covered].sum() / 4000 >= 0.945


def test_a_few_samples_that_all_agree_prove_little():
    assert ratio_lower_bound(20, 0, 0, 0.95) < 0.9 < ratio_lower_bound(2000, 0, 0, 0.95) < 1


def test_clopper_pearson():
    assert accuracy_lower_bound(50, 50, 0.95) == pytest.approx(0.05 ** (1 / 50))
    assert accuracy_lower_bound(0, 50, 0.95) == 0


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
