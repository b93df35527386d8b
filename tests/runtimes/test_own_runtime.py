"""A runtime that a suite names as `file.py:Class`."""

import json
import os
import sys

import jsonschema
import pytest

from far_ends import hiding
from project import ROOT

RUNTIME = """
    import os, pathlib
    import numpy as np
    import orchestrator

    pathlib.Path(__file__).with_name(f"loaded-in-{os.getpid()}").touch()

    class Repeating(orchestrator.Decoder):
        def start(self, rows, length): pass
        def step(self, inputs):
            import gain
            return np.eye(4)[[gain.GAIN]]

    class Scaled(orchestrator.Runtime):
        class Options(orchestrator.Options):
            scale: float = 1
        def __init__(self, request):
            super().__init__(request)
            self.factor = float(pathlib.Path(request.model).read_text()) * request.options.scale
        def infer(self, inputs):
            import gain
            return {"y": inputs["x"] * self.factor * gain.GAIN}
        def new_decoder(self): return Repeating()

    class Unfinished(orchestrator.Runtime): pass

    def sixfold(x): return {"y": 6 * x}
"""


@pytest.fixture(autouse=True)
def files(project):
    for folder, gain in {"a": 1, "b": 2}.items():
        project.write(f"{folder}/own.py", RUNTIME)
        project.write(f"{folder}/gain.py", f"GAIN = {gain}")
    for name, factor in {"two.factor": 2, "same.factor": 2.0, "two.txt": 2}.items():
        project.write(name, str(factor))


def scaled(name, **keys):
    case = {"name": name, "model": "two.factor", "runtime": "a/own.py:Scaled", "options": {"scale": 3}}
    return case | {"inputs": {"x": [1.0, 2.0]}} | ({} if "reference" in keys else {"expected": {"y": [6, 12]}}) | keys


def test_it_is_found_from_the_suite_and_loaded_only_in_workers(project):
    cases = [scaled("right", model="../two.factor", runtime="own.py:Scaled", benchmark={"iterations": 3})]
    project.write("a/suite.yaml", cases)
    run = project.cli("run", "a/suite.yaml", out="out")
    assert (run.ends, run["right"]["runtime"]) == ({"right": "passed"}, "own.py:Scaled")
    assert list(project.root.glob("a/loaded-in-*"))
    assert not (project / f"a/loaded-in-{os.getpid()}").exists()
    jsonschema.validate({"cases": cases}, json.loads((ROOT / "schemas/suite.schema.json").read_text()))


def test_each_mistake_is_named(project):
    run = project.run(
        [
            scaled("did you mean 'scale'", options={"scael": 3}),
            scaled("subclass of orchestrator.Runtime", runtime="a/own.py:sixfold"),
            scaled("must define `infer`", runtime="a/own.py:Unfinished"),
            scaled("did you mean 'Scaled'", runtime="a/own.py:Scalde"),
            scaled("no such file", runtime="absent.py:Scaled"),
            scaled("give a `model`", model=None),
            scaled("it has no device 'cdua'", device="cdua", if_unavailable="skip"),
        ]
    )
    assert [(case["reason"], case["id"] in case["message"]) for case in run.load()["cases"]] == [("load", True)] * 7
    run = project.run([scaled("a", runtime="a/own.py")])
    assert (run.code, "file.py:name" in run.stderr) == (2, True)


def test_a_reference_inherits_it_unless_its_model_is_for_another_runtime(project):
    models = ["same.factor", "two.txt", "a/own.py:sixfold"]
    run = project.run([scaled(str(i), reference={"model": model}) for i, model in enumerate(models)])
    assert run.code == 0, run.stdout
    assert [case["reference_used"]["runtime"] for case in run.load()["cases"]] == [*["own.py:Scaled"] * 2, "python"]


def test_two_files_each_get_their_own_imports_in_every_call(project):
    talking = {"inputs": {"input_ids": [[0]]}, "generate": {"max_new_tokens": 2}}
    cases = [scaled("infers", reference={"runtime": "b/own.py:Scaled"})]
    cases += [scaled("decodes", reference={"runtime": "b/own.py:Scaled"}, **talking)]
    cases += [scaled("alone", runtime="b/own.py:Scaled", **talking, expected={"tokens": [[2, 2]]})]
    assert project.run(cases[1:], "-j", 1).ends == {"decodes": "failed", "alone": "passed"}
    assert project.run(cases[:1]).ends == {"infers": "failed"}


def test_an_edit_to_it_or_to_its_imports_changes_the_models_digest(project):
    def digest_model():
        first, second = (case["digests"] for case in project.run([scaled("a"), scaled("b")], "-j", 1).load()["cases"])
        assert first == second
        return first["model"]

    digests = [digest_model()]
    project.write("a/gain.py", "GAIN = 1.0")
    digests.append(digest_model())
    project.write("a/own.py", RUNTIME + "    # Edited.\n")
    assert len({*digests, digest_model()}) == 3


def test_a_worker_sees_an_edit_between_two_cases(project):
    project.write(
        "edit.py",
        """
        import pathlib
        def edit(x):
            file = pathlib.Path("a/own.py")
            file.write_text(file.read_text().replace("self.factor * gain", "self.factor / gain.GAIN / 2 * gain"))
            return {"y": 6 * x}
        """,
    )
    cases = [scaled("before"), scaled("edits", model="edit.py:edit", runtime=None, options=None)]
    run = project.run([*cases, scaled("after", model="same.factor", expected={"y": [3, 6]})], "-j", 1)
    assert run.code == 0, run.stdout


def test_it_runs_behind_a_launcher(project):
    far = {"environment": {"launch": hiding(project.root), "python": sys.executable}}
    talking = {"inputs": {"input_ids": [[0]]}, "generate": {"max_new_tokens": 2}, "expected": {"tokens": [[1, 1]]}}
    project.write("eager.py", "import only_there")
    cases = [scaled("infers", **far), scaled("decodes", **far, **talking), scaled("eager", **far, runtime="eager.py:X")]
    run = project.run(cases, "-j", 1)
    assert run.ends == {"infers": "passed", "decodes": "passed", "eager": "load"}, run.stdout
    assert "import that within its methods" in run["eager"]["message"]


def test_calibrate_varies_its_threads(project):
    project.write("suite.yaml", [scaled("a")])
    run = project.cli("calibrate", "suite.yaml", out="out")
    assert (run.code, "own.py:Scaled, threads" in run.stdout) == (0, True), run.stdout + run.stderr


def test_outputs_in_a_buffer_that_later_calls_write_to_are_kept(project):
    project.write("shared.py", """
        import numpy as np
        import orchestrator

        BUFFER = np.zeros((1, 4))

        class Stepping(orchestrator.Decoder):
            def __init__(self, gain): self.gain, self.logits = gain, np.zeros((1, 4))
            def start(self, rows, length): self.steps = 0
            def step(self, inputs):
                self.steps += 1
                self.logits[:] = np.arange(4) * (1 if self.steps == 3 else self.gain)
                return self.logits

        class Bound(orchestrator.Runtime):
            needs_model = False
            class Options(orchestrator.Options):
                gain: float = 1
            def infer(self, inputs):
                return {"y": np.multiply(inputs["input_ids"], self.request.options.gain, out=BUFFER)}
            def new_decoder(self):
                return Stepping(self.request.options.gain)
    """)  # fmt: skip
    case = {
        "runtime": "shared.py:Bound",
        "inputs": {"input_ids": [[1, 2, 3, 0]]},
        "reference": {"options": {"gain": 3}},
    }
    steps = {"generate": {"max_new_tokens": 3}, "compare": {"mode": "kl", "max": 1e-6}}
    run = project.run([case | {"name": "calls"}, case | steps | {"name": "steps"}])
    assert run.ends == {"calls": "failed", "steps": "failed"}, run.stdout
