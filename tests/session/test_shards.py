import subprocess

import pytest

from models import SAMPLE, nudge, save_chain
from project import echoing


@pytest.mark.heavy
def test_shards_of_other_commits_suites_or_models_do_not_merge(project):
    def commit():
        script = "git init -q && git -c user.name=test -c user.email=test@localhost commit -q --allow-empty -m test"
        subprocess.run(script, shell=True, check=True)

    def refusal_of_second_shard(suite):
        project.run(suite, "--shard", "2/2", out="second")
        merged = project.cli("report", "first", "second", out="whole")
        assert (merged.code == 0) == (project / "whole/junit.xml").exists()
        return merged.stderr.partition("one run: ")[2].partition(" differs")[0]

    external = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    model = save_chain(project / "m.onnx", **external)
    cases = [{"name": name, "model": model, "inputs": SAMPLE, "compare": "range"} for name in "ab"]
    commit()
    project.cold().run(cases, "--shard", "1/2", out="first")
    assert refusal_of_second_shard(cases) == ""
    assert refusal_of_second_shard([cases[0], {**cases[1], "timeout": 99}]) == "the suite"
    (project / "m.data").write_bytes(bytes(len((project / "m.data").read_bytes())))
    assert refusal_of_second_shard(cases) == "m.data"
    commit()
    assert refusal_of_second_shard(cases) == "the commit"


def test_shards_know_a_model_by_its_content_wherever_it_lies(project):
    for name, edit in (("good", None), ("copy", None), ("bad", nudge("w0"))):
        save_chain(project / f"{name}.onnx", edit=edit)
    project.write("board.sh", 'cp "$1/x.npy" "$2/y.npy"; echo $$ >> "$3"')
    project.write("board.log", "")
    argv = ["sh", "board.sh", "{inputs}", "{outputs}", "board.log"]
    cases = [{"name": name, "model": "${m}.onnx", "inputs": SAMPLE, "compare": "range"} for name in "ab"]
    cases += [echoing("", name, model=None, runtime="command", options={"argv": argv}) for name in "cd"]

    def refusal_of_second_shard(model):
        project.run({"vars": {"m": ""}, "cases": cases}, "--var", f"m={model}", "--shard", "2/2", out="second")
        return project.cli("report", "first", "second", out="whole").stderr.partition("one run: ")[2]

    project.run({"vars": {"m": ""}, "cases": cases}, "--var", "m=good", "--shard", "1/2", out="first")
    assert refusal_of_second_shard("copy") == ""
    assert project.cli("report", "first", "second", "--typo", out="whole").code == 2
    assert not (project / "whole/junit.xml").exists()
    assert refusal_of_second_shard("bad").startswith("the model of a differs")
    project.write("board.sh", 'cp "$1/x.npy" "$2/y.npy"')
    assert refusal_of_second_shard("good").startswith("board.sh differs")
