"""Each Python file gets the imports that it would have in a process of its own."""

import pytest

from project import echoing

FRONT = "import pathlib, sys; sys.path.insert(0, str(pathlib.Path(__file__).parent / {!r}))\n"
BACK = "import pathlib, sys; sys.path.append(str(pathlib.Path(__file__).parent / {!r}))\n"
USES = "import {0}.layers\ndef f(x): return x * {0}.layers.FACTOR\n"
USES_LATE = "def f(x):\n    from {0}.layers import FACTOR\n    return x * FACTOR\n"
SWITCHES = """
import pathlib, sys
def run(x, checkout):
    sys.path.insert(0, str(pathlib.Path(__file__).parent / checkout))
    from switched.layers import FACTOR
    return x * FACTOR
def new(x): return run(x, "new")
def old(x): return run(x, "old")
"""
POPS = "{front}import popped.layers\nsys.path.pop(0)\ndef f(x): return x * popped.layers.FACTOR\n"
BY_HAND = """
import importlib.util, pathlib, sys
spec = importlib.util.spec_from_file_location("by_hand", pathlib.Path(__file__).parent / "{0}/by_hand/__init__.py")
sys.modules["by_hand"] = importlib.util.module_from_spec(spec)
"""
WAYS = ("front", "back", "late", "indirect", "popped", "by_hand")
PACKAGES = (*WAYS, "installed", "switched", "borrowed", "lent")


def sides(name, model, reference):
    return echoing("", name, model=model, expected=None, reference={"model": reference})


@pytest.fixture(scope="module")
def run(module_project):
    files = {"switches.py": SWITCHES, "wrapper.py": USES.format("indirect")}
    for checkout, factor in (("old", 1), ("new", 3)):
        for package in PACKAGES:
            files |= {f"{checkout}/{package}/__init__.py": "", f"{checkout}/{package}/layers.py": f"FACTOR = {factor}"}
        files |= {
            f"front_{checkout}.py": FRONT.format(checkout) + USES.format("front"),
            f"back_{checkout}.py": BACK.format(checkout) + USES.format("back"),
            f"late_{checkout}.py": FRONT.format(checkout) + USES_LATE.format("late"),
            f"indirect_{checkout}.py": FRONT.format(checkout) + "from wrapper import f",
            f"popped_{checkout}.py": POPS.format(front=FRONT.format(checkout)),
            f"by_hand_{checkout}.py": BY_HAND.format(checkout) + USES.format("by_hand"),
            f"{checkout}/beside.py": USES.format("installed"),
        }
        files |= {
            f"behind_{checkout}.py": BACK.format(checkout) + USES.format("installed"),
            f"{checkout}/through.py": "from installed_wrapper import f",
        }
    files |= {
        "site/installed_wrapper.py": USES.format("installed"),
        "site/installed/__init__.py": "",
        "site/installed/layers.py": "FACTOR = 2",
        "from_site.py": USES_LATE.format("installed") + "import installed",
        "over_site.py": FRONT.format("new") + USES.format("installed"),
        "wraps_installed.py": USES.format("installed"),
        "wrapped_site.py": "from wraps_installed import f",
        "wrapped_new.py": FRONT.format("new") + "from wraps_installed import f",
        "lends.py": FRONT.format("new") + USES.format("borrowed"),
        "borrows.py": FRONT.format("not-checked-out") + USES.format("borrowed"),
        "sets_up.py": FRONT.format("old") + "import state\ndef f(x):\n    state.seen = x\n    return x * 0",
        "state.py": "",
        "hook.py": "import state\ndef f(outputs, inputs):\n    import lent.layers\n    return state.seen",
        "one.py": "def f(x): return x * 1",
        "edits.py": "import pathlib\ndef f(x):\n    pathlib.Path('factor.py').write_text('N = 2')\n    return x",
        "factor.py": "N = 1",
        "checkpoint.txt": "1",
        "loads.py": "N = int(open('checkpoint.txt').read())\ndef f(x): return x * N",
        "trains.py": "import pathlib\ndef f(x):\n    pathlib.Path('checkpoint.txt').write_text('2')\n    return x",
        "reads_factor.py": "import factor\ndef f(x): return x * factor.N",
    }
    for name, text in files.items():
        module_project.write(name, text)
    cases = [
        echoing("", "shared-with-a-hook", model="sets_up.py:f", postprocess="hook.py:f"),
        *(sides(way, f"{way}_new.py:f", f"{way}_old.py:f") for way in WAYS),
        sides("installed", "from_site.py:f", "over_site.py:f"),
        echoing("", "installed-again", model="from_site.py:f", expected={"y": [6, 8]}),
        sides("wrapped", "wrapped_site.py:f", "wrapped_new.py:f"),
        sides("beside", "new/beside.py:f", "old/beside.py:f"),
        sides("passed-over", "behind_new.py:f", "behind_old.py:f"),
        sides("held", "new/through.py:f", "old/through.py:f"),
        sides("borrowed", "lends.py:f", "borrows.py:f"),
        sides("switched", "switches.py:new", "switches.py:old"),
        echoing("", "before-the-edit", model="reads_factor.py:f"),
        echoing("", "edits", model="edits.py:f"),
        echoing("", "after-the-edit", model="reads_factor.py:f", expected={"y": [6, 8]}),
        echoing("", "before-training", model="loads.py:f", files=["checkpoint.txt"]),
        echoing("", "trains", model="trains.py:f"),
        echoing("", "after-training", model="loads.py:f", files=["checkpoint.txt"], expected={"y": [6, 8]}),
    ]
    env = {"PYTHONPATH": str(module_project / "site"), "PYTHONDONTWRITEBYTECODE": ""}
    return module_project.run(cases, "-j", 1, env=env)


@pytest.mark.parametrize(
    ("name", "got", "expected"),
    [*((way, 12, 4) for way in (*WAYS, "beside")), ("installed", 8, 12), ("wrapped", 8, 12)],
)
def test_two_checkouts_of_one_package_stay_two(run, name, got, expected):
    assert f"got {got}, expected {expected}," in run[name]["message"]


def test_a_library_is_back_once_the_checkout_is_left(run):
    assert run.ends["installed-again"] == "passed"


def test_neighbours_are_shared_and_a_hook_may_count_on_the_models_path(run):
    assert (run.ends["shared-with-a-hook"], run["shared-with-a-hook"]["warnings"]) == ("passed", [])


def test_what_cannot_be_kept_apart_is_named(run):
    assert "reference: it got 'borrowed' from" in run["borrowed"]["warnings"][0]
    assert "(through 'installed_wrapper')" in run["held"]["warnings"][0]
    assert (run.ends["switched"], "a file of its own" in run["switched"]["message"]) == ("load", True)
    assert (run.ends["passed-over"], "both sides got 'installed'" in run["passed-over"]["message"]) == ("load", True)


def test_code_that_is_edited_during_the_run_is_imported_again(run):
    assert [run.ends[name] for name in ("before-the-edit", "edits", "after-the-edit")] == ["passed"] * 3


def test_a_checkpoint_that_is_replaced_during_the_run_is_read_again(run):
    assert [run.ends[name] for name in ("before-training", "trains", "after-training")] == ["passed"] * 3
