"""A value from `${env:NAME}` appears in nothing that is written or printed."""

import pytest

from bisecting import RIGHT, bisect, commit_each
from models import SAMPLE, nudge, save_chain
from project import echoing, failing, passing

MARK = "hunter2secret"
SECRETS = [f"{MARK}-token", f"a/{MARK}/b", f'it\'s "{MARK}" <é>', f"https://me:{MARK}@example.org/simple"]
CODE = """
    def takes(x, token): return x
    def tells(x, token):
        print("using", token, "x" * 600_000, token)
        raise ValueError("x" * 3950 + repr(token))
    def builds(folder, token):
        print(token)
        raise ValueError(token)
"""
TOKEN = {"args": {"token": "${env:TOKEN}"}}


def leaks_in(project, *finished):
    """The start of the mark is enough, as a message may be cut."""
    texts = {str(path): str(path).encode() + path.read_bytes() for path in project.root.rglob("*") if path.is_file()}
    texts |= {f"terminal {i}": (each.stdout + each.stderr).encode() for i, each in enumerate(finished)}
    return [place for place, text in texts.items() if MARK[:7].encode() in text]


@pytest.mark.grid
@pytest.mark.parametrize("secret", SECRETS)
def test_a_run_names_it_only(project, secret):
    project.write("code.py", CODE)
    project.write(f"../{secret}/code.py", CODE)
    env = {
        "TOKEN": secret,
        "ORCHESTRATOR_CACHE": str(project / "cache"),
        "GITHUB_STEP_SUMMARY": str(project / "step.md"),
    }
    cases = [
        failing("axis", matrix={"key": ["${env:TOKEN}"]}, description="${key}"),
        passing("text", actual={"y": ["${env:TOKEN}"]}, expected={"y": ["other"]}),
        passing("skipped", skip="${env:TOKEN}"),
        echoing("tells", options=TOKEN),
        echoing("takes", "timed", options=TOKEN, benchmark={"iterations": 1}),
        echoing(
            "", "timed by its path", model="../${env:TOKEN}/code.py:takes", options=TOKEN, benchmark={"iterations": 1}
        ),
        echoing("", "absent", model="absent/${env:TOKEN}/m.onnx"),
        echoing("", "built", model={"build": "code.py:builds", **TOKEN}),
        echoing("takes", "launched", options=TOKEN, environment={"launch": ["ls", "${env:TOKEN}"]}),
        echoing("takes", "installed", options=TOKEN, environment={"packages": ["./${env:TOKEN}"]}),
    ]
    suite = {"name": "s-${env:TOKEN}", "known_failures": "known.yaml", "cases": cases}
    first = project.run(suite, "--update-known-failures", "--history", "past", env=env)
    again = project.run(suite, "-k", "axis[key=${env:TOKEN}]", "--baseline", "out", out="again", env=env)
    others = [project.cli(word, "suite.yaml", env=env) for word in ("list", "validate", "audit")]
    assert (first.code, again.ends) == (1, {"axis[key=${env:TOKEN}]": "xfailed"}), first.stderr
    assert leaks_in(project, first, again, *others) == []


def test_a_golden_and_a_reproducer_name_it_only_and_still_work(project):
    project.write("code.py", CODE)
    env, config = {"TOKEN": SECRETS[0]}, {"config": {"licence.key": "key ${env:TOKEN}"}}
    wrong, right = save_chain(project / "wrong.onnx", edit=nudge("w1")), save_chain(project / "right.onnx")
    located = {"name": "b", "model": wrong, "reference": {"model": right}, "inputs": SAMPLE, "options": config}
    project.write("suite.yaml", [echoing("takes", options=TOKEN, expected="golden.npz"), located])
    done = [project.cli("record", "suite.yaml", env=env), project.cli("locate", "suite.yaml", out="out", env=env)]
    done.append(project.cli("run", "out/repro/suite.yaml", out="again", env=env))
    assert ([each.code for each in done], leaks_in(project, *done)) == ([0, 1, 1], [])
    assert '"key ${env:TOKEN}"' in (project / "out/repro/suite.yaml").read_text()


def test_a_mistake_in_the_suite_names_it_only(project):
    run = project.run([passing("a", timeout="${env:TOKEN}", runtime="${env:TOKEN}")], env={"TOKEN": SECRETS[0]})
    assert (run.code, "${env:TOKEN}" in run.stderr, leaks_in(project, run)) == (2, True, [])


@pytest.mark.parametrize("value", ["passed", "100000", "env:WORD", "2026-01-01"])
def test_a_value_that_is_also_a_word_or_a_figure_spoils_no_record(project, value):
    case = passing(
        "a", description="${env:WORD}", actual={"y": {"fill": 1, "shape": [100000]}}, expected={"y": {"fill": 1}}
    )
    run = project.run([case], env={"WORD": value})
    assert (run.ends, run["a"]["description"], run.metrics("a")["compared"]) == ({"a": "passed"}, "${env:WORD}", 100000)
    assert project.cli("report", "out").code == 0


@pytest.mark.parametrize("line", ["options: {{api_key: {}}}, tgas: [x]", "tgas: [x], options: {{api_key: {}}}"])
def test_a_mistake_beside_a_long_key_shows_no_part_of_it(project, line):
    project.write("suite.yaml", f"cases:\n  - {{name: a, {line.format('sk-' + 'Zq7x' * 40)}}}\n")
    said = project.cli("validate", "suite.yaml").stderr
    assert "tgas" in said and "Zq7x" not in said


def test_a_build_that_fails_under_bisect_shows_no_secret(project):
    case = passing("f", description="${env:TOKEN}")
    good, _ = commit_each(project, [RIGHT, RIGHT], cases=[case])
    run = bisect(project, "--good", good, "--build", 'echo "sent $TOKEN"; false', env={"TOKEN": "tok-Zq7xZq7x"})
    assert "sent ${env:TOKEN}" in run.stdout + run.stderr and "Zq7x" not in run.stdout + run.stderr


def test_a_far_ends_last_words_are_not_cut_within_it(project):
    project.write(
        "code.py", "import os\ndef dies(x, token):\n    os.write(2, token.encode() + b'.' * 1485)\n    os._exit(1)"
    )
    case = echoing("dies", options=TOKEN, environment={})
    run = project.run([case], env={"TOKEN": f"first-part-{MARK}-1"})
    assert run.ends == {"dies": "crash"} and leaks_in(project, run) == []
