import sys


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
