import sys

import pytest


def test_a_commands_raw_outputs_take_after_the_other_side(project):
    copy = [
        sys.executable,
        "-c",
        "import shutil, sys; shutil.copytree(*sys.argv[1:], dirs_exist_ok=True)",
        "{inputs}",
        "{outputs}",
    ]
    x = {"a/b": {"values": [[1, 2]], "dtype": "float16"}}
    stated = {"a/b": {"dtype": "float16", "shape": [1, -1]}}
    cases = [
        {"name": "from-expected", "options": {"argv": copy, "format": "bin"}, "expected": x},
        {
            "name": "stated",
            "options": {"argv": copy, "format": "bin", "outputs": stated},
            "compare": {"mode": "range", "min": 1},
        },
        {"name": "unknown", "options": {"argv": copy, "format": "bin"}, "compare": "range"},
        {"name": "no-program", "options": {"argv": ["./absent"]}, "expected": x},
    ]
    run = project.run({"defaults": {"runtime": "command", "inputs": x}, "cases": cases})
    assert list(run.ends.values()) == ["passed", "passed", "data", "unavailable"]


@pytest.mark.parametrize("link", ["symlink", "link"])
def test_an_output_behind_a_link_is_not_changed_by_the_other_side(project, link):
    script = f"""import os, sys, numpy
numpy.save("result.npy", numpy.arange(20_000.0) * int(sys.argv[1]))
os.{link}(os.path.abspath("result.npy"), sys.argv[2] + "/y.npy")"""
    project.write("tool.py", script)
    own, other = ({"options": {"argv": [sys.executable, "tool.py", n, "{outputs}"]}} for n in "52")
    case = {"name": "a", "runtime": "command", "inputs": {"x": [1]}, **own, "reference": other}
    assert project.run([case]).ends == {"a": "failed"}
