import json
import shutil

import pytest

from project import ROOT


def test_what_version_1_stored_opens_whole(project):
    """Never regenerate these files: they are what users have on their disks."""
    shutil.copytree(ROOT / "tests/fixtures/version-1", project.root, dirs_exist_ok=True)
    again = project.cli("report", "results.json", out="again")
    assert again.code == 1

    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new[key], value) for key, value in old.items() if key != "folder")
        return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old

    assert holds(again.load(), json.loads((project / "results.json").read_text()))
    rerun = project.cli("run", "suite.yaml", "--baseline", "results.json", out="out")
    assert {case["change"] for case in rerun.load()["cases"]} == {"same"}
    assert (rerun.ends["recorded"], rerun.ends["known"]) == ("passed", "xfailed")


@pytest.mark.parametrize(("content", "words"), [('{"version": 2}', "newer"), ("[1", "damaged"), ("{}", "no `version`")])
def test_a_record_that_cannot_be_read(project, content, words):
    project.write("old/results.json", content)
    done = project.cli("report", "old", out="new")
    assert (done.code, words in done.stderr) == (2, True)
