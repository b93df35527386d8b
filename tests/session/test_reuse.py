"""Which results are kept, how they are judged again, and what the cache must survive."""

import json
import random
import subprocess
import zipfile

import pytest

import orchestrator

from needs import require_mounts
from project import COMMAND, echoing, eventually, passing
from reusing import notes, outcomes, reuse, write_model


def list_archives(checkout, section="*"):
    return sorted(checkout.root.parents[1].glob(f"cache/{section}/*/*.zip"))


def test_a_kept_pass_is_shown_as_it_was_and_judged_again(checkout):
    write_model(checkout, 1)
    lenient = passing("lenient", actual={"y": [3, 5]}, compare={"mode": "tolerance", "max_mismatch": "60%"})
    cases = [echoing("f", "a"), echoing("f", "warns", state="reset", allow_warnings=["unused-key"]), lenient]
    first, files = reuse(checkout, cases).load(), sorted((checkout / "out").glob("cases/*/*"))
    run = reuse(checkout, cases)
    assert set(outcomes(run).values()) == {"reused"} and "3 passed (3 reused)" in run.stderr
    assert all("reused" in (checkout / "out" / name).read_text() for name in ("summary.csv", "summary.md", "junit.xml"))
    for before, now in zip(first["cases"], run.load()["cases"], strict=True):
        assert now == {**before, "reused": True, "seconds": 0}
    assert sorted((checkout / "out").glob("cases/*/*")) == files
    cases[0]["xfail"], cases[1]["allow_warnings"] = "it is known", []
    assert outcomes(reuse(checkout, cases, "--strict")) == {"a": "xpassed", "warns": "failed", "lenient": "reused"}


@pytest.mark.heavy
def test_what_is_never_reused_says_why(checkout):
    write_model(checkout, 1)
    checkout.write(
        "flaky.py", "import os\ndef f(x): return x if os.path.exists('tried') else open('tried', 'w') and -x"
    )
    copy = {"model": None, "runtime": "command", "options": {"argv": ["cp", "{inputs}/x.npy", "{outputs}/y.npy"]}}
    cases = [
        echoing("f", "timed", benchmark={"iterations": 3}),
        echoing("f", "command", **copy),
        echoing("f", "launched", environment={"launch": ["env"]}),
        echoing("f", "flaky", model="flaky.py:f", retries=1),
        echoing("f", "expected to fail", expected={"y": [3.0, 5.0]}, xfail="it is known"),
    ]
    assert reuse(checkout, cases)["flaky"]["flaky"]
    run = reuse(checkout, cases)
    assert "reused" not in outcomes(run).values()
    whys = {"timed": "a benchmark", "command": "a `command`", "launched": "a launcher"}
    assert all(why in notes(run, name) for name, why in whys.items())


@pytest.mark.heavy
def test_a_pass_is_withdrawn_once_the_same_case_fails_on_the_same_files(checkout):
    write_model(checkout, "1 + (sys.modules['numpy'].get_printoptions()['precision'] == 3)")
    checkout.write("spoils.py", "import numpy\ndef f(x): return numpy.set_printoptions(precision=3) or x")
    assert reuse(checkout, [echoing("f", "a")]).code == 0
    assert checkout.run([echoing("f", "first", model="spoils.py:f"), echoing("f", "a")], "-j", 1).ends["a"] == "failed"
    assert outcomes(reuse(checkout, [echoing("f", "a")])) == {"a": "passed"}


@pytest.mark.heavy
def test_a_reused_result_adds_no_timing_to_a_history_and_merges_as_a_shard(checkout):
    write_model(checkout, 1)
    cases = [echoing("f", "a"), echoing("f", "b"), echoing("f", "timed", benchmark={"iterations": 3})]
    for _ in range(2):
        reuse(checkout, cases, "--history", "past")
    figures = orchestrator.load_history("past")
    assert set(figures[figures["figure"] == "median_ms"]["id"]) == {"timed"}
    assert orchestrator.run("suite.yaml", out="out", select="a", reuse=True).cases[0].reused
    assert outcomes(reuse(checkout, cases, "--shard", "2/2", out="second")) == {"b": "reused"}
    checkout.run(cases, "--shard", "1/2", out="first")
    assert checkout.cli("report", "first", "second", out="whole").code == 0


def test_the_cache_holds_no_secret(checkout):
    secrets = {"PLACE": "a-secret-folder", "TOKEN": "a-secret-token", "OWN": "read-by-the-code"}
    write_model(checkout, "print(os.environ['OWN']) or 1", name="a-secret-folder/code.py")
    checkout.write("source.py", "def f(x, token): return x")
    reference = {"model": "source.py:f", "options": {"args": {"token": "${env:TOKEN}"}}}
    cases = [echoing("f", model="${env:PLACE}/code.py:f", expected=None, reference=reference)]
    reuse(checkout, cases, env=secrets)
    assert outcomes(reuse(checkout, cases, env=secrets)) == {"f": "reused"}
    assert outcomes(reuse(checkout, cases, env=secrets | {"TOKEN": "another-token"})) == {"f": "passed"}
    assert len(list_archives(checkout)) == 4
    checkout.write("source.py", "import numpy\ndef f(x, token): return numpy.frombuffer(token.encode(), 'u1')")
    assert "it holds a secret" in notes(reuse(checkout, cases, env=secrets), "f")
    for path in list_archives(checkout):
        with zipfile.ZipFile(path) as archive:
            contents = b"".join([bytes(path), *map(archive.read, archive.namelist())])
        assert not [secret for secret in secrets.values() if secret.encode() in contents]


@pytest.mark.grid("2")
@pytest.mark.parametrize("rounds", [2, 25])
def test_a_damaged_entry_is_a_miss(checkout, rounds):
    write_model(checkout, 1)
    write_model(checkout, 1, name="source.py")
    cases, chance = [echoing("f", expected=None, reference={"model": "source.py:f"})], random.Random(0)
    checks = reuse(checkout, cases)["f"]["checks"]
    for number in range(rounds):
        for path in list_archives(checkout):
            content = bytearray(path.read_bytes())
            for _ in range(1 + number):
                content[chance.randrange(len(content))] ^= 0x10
            path.write_bytes(content[: len(content) // 2] if number % 5 == 1 else content)
        run = reuse(checkout, cases)
        assert run.code == 0 and run["f"]["checks"] == checks
    assert outcomes(reuse(checkout, cases)) == {"f": "reused"}


@pytest.mark.heavy
def test_runs_at_once_and_a_killed_one_leave_a_sound_cache(checkout):
    write_model(checkout, 1)
    setup = "import time\nCALLS = []"
    gain = "CALLS.append(1) or len(CALLS) < 3 or not os.getenv('HANG') or open('hung', 'w') and time.sleep(99)"
    write_model(checkout, gain, setup=setup, name="source.py")
    dataset = {"format": "arrays", "inputs": {"x": {"random": "normal", "shape": [8, 3]}}, "batch": 2}
    cases = [
        {"name": name, "model": "code.py:f", "reference": {"model": "source.py:f"}, "dataset": dataset}
        for name in "abcd"
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HANG", "1")
        with checkout.running(cases, "--reuse"):
            eventually((checkout / "hung").exists)
            assert checkout.cli("cache", "--prune", 0).code == 3
    assert not list_archives(checkout)
    runs = [subprocess.Popen([*COMMAND, "run", "suite.yaml", "--reuse", "--out", f"out-{i}"]) for i in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert set(outcomes(reuse(checkout.cold(), cases)).values()) == {"reused"}
    assert checkout.cli("cache", "--prune", 0).code == 0
    assert not list(checkout.root.parents[1].glob("cache/*/*"))


@pytest.mark.heavy
def test_a_full_disk_costs_only_the_reuse(checkout):
    require_mounts()
    write_model(checkout, 1)
    write_model(checkout, 1, name="source.py")
    inputs = {"x": {"random": "normal", "shape": [100_000]}}
    checkout.write("suite.yaml", [echoing("f", inputs=inputs, expected=None, reference={"model": "source.py:f"})])
    (checkout / "small").mkdir()
    script = "mount -t tmpfs -o size=4k none small && ORCHESTRATOR_CACHE=small orchestrator run . --reuse --out out"
    done = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", f"{script} && find small -size +0 -type f"],
        capture_output=True,
    )
    assert (done.returncode, done.stdout) == (0, b""), done.stderr
    said = json.loads((checkout / "out/results.json").read_bytes())["cases"][0]["notes"]
    assert [note.partition(":")[0] for note in said] == ["the reference's outputs aren't kept", "it can't be reused"]
