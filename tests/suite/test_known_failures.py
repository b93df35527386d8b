import json
import subprocess

import numpy as np
import pytest

from project import COMMAND, erring, failing, passing


def test_known_failures_change_only_for_cases_that_ran(project):
    project.write(
        "known.yaml",
        "# Ours.\nmended:\n  reason: old\n  when: failed\n# Keep this.\nelsewhere: a reason  # and this\n"
        "still: as it was\n",
    )
    suite = {
        "known_failures": "known.yaml",
        "cases": [passing("mended"), failing("still"), erring("1e3"), failing("a: ${b}".replace("$", "$$"))],
    }
    project.write("suite.yaml", json.dumps(suite))
    assert project.cli("run", "suite.yaml", "--update-known-failures").code == 1
    text = (project / "known.yaml").read_text()
    assert text.startswith("# Ours.\n# Keep this.\nelsewhere: a reason  # and this\nstill: as it was\n")
    assert str(project.root) not in text
    assert list(project.cli("run", "suite.yaml", out="out").ends.values()) == [
        "passed",
        "xfailed",
        "xfailed",
        "xfailed",
    ]


def side_by_side(*commands):
    processes = [subprocess.Popen([*COMMAND, *words], stderr=subprocess.DEVNULL) for words in commands]
    return [process.wait(120) for process in processes]


@pytest.mark.heavy
def test_known_failures_note_their_checks_and_runs_side_by_side_lose_none(project):
    def suite(a, b):
        cases = [passing(f"c{i}", actual={"a": [a], "b": [b]}, expected={"a": [1], "b": [1]}) for i in range(3)]
        return project.write("suite.yaml", {"known_failures": "link.yaml", "cases": cases})

    project.write("known.yaml", "".join(f"old-{i}: why\n" for i in range(2000))).chmod(0o640)
    (project / "link.yaml").symlink_to("known.yaml")
    suite(2, 2)
    update = ["run", "suite.yaml", "--update-known-failures"]
    assert side_by_side(*([*update, "-k", f"c{i}", "--out", f"out{i}"] for i in range(3))) == [1] * 3
    assert (project / "known.yaml").read_text().count('checks: ["tolerance on a", "tolerance on b"]') == 3
    suite(2, 1)
    assert project.cli(*update).code == 0
    assert project.cli("run", suite(2, np.nan), out="out").load()["summary"]["failed"] == 3
    assert ((project / "known.yaml").stat().st_mode & 0o777, list(project.root.glob(".*"))) == (0o640, [])
