import pytest

from project import erring, failing, passing


@pytest.mark.parametrize(
    ("cases", "code"),
    [
        (
            [
                passing("a"),
                failing("b", xfail="why"),
                erring("c", xfail={"reason": "r", "when": "data"}),
                passing("d", skip="why"),
            ],
            0,
        ),
        ([failing("a"), erring("b")], 1),
        ([passing("a", xfail="why")], 1),
        ([failing("a", xfail={"reason": "r", "when": "crash"})], 1),
        ([passing("a"), erring("b", xfail="why")], 3),
        ([passing("a", skip="why")], 4),
        ([], 4),
    ],
)
def test_exit_codes(project, cases, code):
    assert project.run(cases).code == code
