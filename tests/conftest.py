import contextlib
import gc
import os
import shutil
import sys
from pathlib import Path

import hypothesis
import pytest

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ.update(GIT_AUTHOR_NAME="test", GIT_AUTHOR_EMAIL="test@localhost")
os.environ.update(GIT_COMMITTER_NAME="test", GIT_COMMITTER_EMAIL="test@localhost")
# Idle threads of numpy and PyTorch would spin, in every process, on the core that another test needs.
os.environ.update(OPENBLAS_THREAD_TIMEOUT="4", OMP_WAIT_POLICY="passive")
os.environ.pop("GITHUB_STEP_SUMMARY", None)
sys.modules["openvino_telemetry"] = None

import in_process
from needs import require
from project import Project
from serving import save_reference
from stand_in import StandIn

hypothesis.settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=25)
hypothesis.settings.register_profile("thorough", hypothesis.settings.get_profile("quick"), max_examples=150)
hypothesis.settings.load_profile("quick")


def pytest_collection_finish():
    """Keep the collector from walking the millions of objects that the tests have imported."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


def pytest_itemcollected(item):
    """Mark the cells of a grid as heavy, but for those that it names, or else its first."""
    if grid := item.get_closest_marker("grid"):
        is_kept = item.callspec.id in grid.args if grid.args else not any(item.callspec.indices.values())
        if not is_kept:
            item.add_marker("heavy")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["ORCHESTRATOR_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def _forked_workers():
    with in_process.forking_workers():
        yield


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Give a project that has room beside it, and a cache of its own in `tmp_path`."""
    (root := tmp_path / "work/checkout").mkdir(parents=True)
    monkeypatch.chdir(root)
    monkeypatch.setenv("ORCHESTRATOR_CACHE", str(tmp_path / "cache"))
    return Project(root)


@pytest.fixture(scope="module")
def module_project(tmp_path_factory):
    """Give a folder for a run that several tests look at."""
    return Project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="module")
def _chromium():
    from playwright.sync_api import sync_playwright

    from pages import FRUGAL_FLAGS, Browser

    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    require(path, "Chromium on PATH")
    with sync_playwright() as playwright:
        yield Browser(playwright.chromium.launch(executable_path=path, args=FRUGAL_FLAGS))


@pytest.fixture
def browser(_chromium):
    yield _chromium
    _chromium.take_back()


@pytest.fixture
def serve(project):
    """Save the reference, and give a function that starts a stand-in."""
    save_reference(project)
    with contextlib.ExitStack() as started:
        yield lambda kind=StandIn, **ways: started.enter_context(kind(**ways))
