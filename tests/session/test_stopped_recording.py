"""A `record` that is killed or finds the disk full leaves nothing that could pass for a whole recording."""

import os
import subprocess

import numpy as np
import pytest

from orchestrator.system.safe_files import FolderRewrite, rewriting
from orchestrator.tensors.files.tensor_files import PROVENANCE_SUFFIX

from needs import require_mounts
from project import COMMAND

CASE = {"name": "a", "model": "code.py:f", "inputs": {"x": [1.0, 2.0]}, "expected": "golden"}


def replace_both(folder, monkeypatch):
    """The process ends after it has moved one file, if it moves any by itself."""

    def rename_once(*paths, rename=os.rename):
        rename(*paths)
        raise SystemExit

    with monkeypatch.context() as patch, rewriting(folder, FolderRewrite) as rewrite:
        for name in "yz":
            np.save(rewrite.start_draft(folder / f"{name}.npy"), [7])
        rewrite.start_draft(folder / f"outputs{PROVENANCE_SUFFIX}").write_text("{}")
        patch.setattr(os, "rename", rename_once)
        rewrite.commit()
        raise SystemExit


def record(project):
    project.write("code.py", "def f(x): return {'y': x, 'z': x}")
    project.write("suite.yaml", [CASE])
    assert project.cli("record", "suite.yaml").code == 0


def test_a_folder_is_replaced_in_one_step(project, monkeypatch):
    record(project)
    with pytest.raises(SystemExit):
        replace_both(project / "golden", monkeypatch)
    assert [np.load(project / f"golden/{name}.npy").tolist() for name in "yz"] == [[7], [7]]


def test_a_folder_that_holds_more_is_refused_while_it_is_half_new(project, monkeypatch):
    record(project)
    project.write("golden/README.md", "mine")
    with pytest.raises(SystemExit):
        replace_both(project / "golden", monkeypatch)
    assert "holds both old and new outputs" in project.run([CASE])["a"]["message"]
    record(project)
    assert (project.run([CASE]).code, (project / "golden/README.md").read_text()) == (0, "mine")


@pytest.mark.heavy
@pytest.mark.parametrize("target", ["small/y.npy", "small/y.npz", "small/y.safetensors", "small/y.bin", "small/folder"])
def test_a_full_disk_is_named(project, target):
    require_mounts()
    project.write("code.py", "import numpy as np\ndef f(x): return np.random.default_rng(0).random(20_000)")
    project.write("suite.yaml", [CASE | {"expected": target if target.endswith("folder") else {"y": target}}])
    script = 'mkdir small && mount -t tmpfs -o size=16k none small && exec "$@"'
    argv = ["unshare", "-rm", "sh", "-c", script, "-", *COMMAND, "record", "suite.yaml"]
    done = subprocess.run(argv, cwd=project.root, capture_output=True, text=True)
    assert (done.returncode, "the disk is full" in done.stderr) == (3, True), done.stderr
