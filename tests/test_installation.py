"""The README.md's own commands, in a fresh clone and fresh environments."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from project import ROOT

pytestmark = pytest.mark.heavy
MAKE, PIP = re.findall(r"test_installation.py -->\n```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def shell(line, folder, venv=None):
    env = {key: value for key, value in os.environ.items() if key not in ("MAKEFLAGS", "MAKELEVEL", "SUITE", "ARGS")}
    env["PATH"] = f"{venv}/bin:{env['PATH']}" if venv else env["PATH"]
    return subprocess.run(line, shell=True, cwd=folder, env=env, capture_output=True, text=True)


def succeed(line, folder, venv=None):
    done = shell(line, folder, venv)
    assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    """Of the working tree, so that changes are tested before they are committed."""
    for name in succeed("git ls-files --cached --others --exclude-standard", ROOT).splitlines():
        if (ROOT / name).exists():
            (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "clone" / name)
    succeed(
        "git init -q && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm test",
        tmp_path / "clone",
    )
    yield tmp_path / "clone"
    shutil.rmtree(tmp_path)


def test_make_sets_everything_up_and_leaves_the_tree_clean(clone):
    succeed(MAKE, clone)
    succeed("make suite SUITE=suites/rules/suite.yaml ARGS='-k arm/labels'", clone)
    assert succeed("git status --porcelain", clone) == ""

    (clone / "empty").mkdir()
    settings = f"PIP_CONFIG_FILE=/dev/null PIP_FIND_LINKS=absent PIP_INDEX_URL={(clone / 'empty').as_uri()}"
    refused = shell(f"{settings} make suite EXTRAS=audio", clone)
    assert refused.returncode and "No solution found" in refused.stderr  # Those are uv's words.
    assert not (clone / ".venv/.installed-audio").exists()


def test_a_plain_install_works_outside_the_checkout(clone, tmp_path):
    venv, elsewhere = tmp_path / "venv", tmp_path / "elsewhere"
    elsewhere.mkdir()
    succeed(f"{sys.executable} -m venv {venv}", clone)
    install, quickstart, add_runtime, bert = PIP.splitlines()
    succeed(install, clone, venv)
    succeed(quickstart, elsewhere, venv)
    without = shell(bert, elsewhere, venv)
    assert (without.returncode, add_runtime in without.stderr) == (3, True)
    succeed(add_runtime, elsewhere, venv)

    succeed(f"pip wheel --no-deps -w {tmp_path} .", clone, venv)
    (wheel,) = tmp_path.glob("*.whl")
    assert "orchestrator/suites/bert/topics.npy" in zipfile.ZipFile(wheel).namelist()
    for source in (wheel, f"git+{clone.as_uri()}"):
        succeed(f"pip install --force-reinstall --no-deps {source}", elsewhere, venv)
        succeed(bert, elsewhere, venv)
