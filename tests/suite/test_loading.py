import functools
import json

import jsonschema
import pytest
import yaml

from orchestrator.common.errors import UsageError
from orchestrator.reports import results_json
from orchestrator.suite.loader import load_suite
from orchestrator.suite.schema import build_suite_schema
from orchestrator.suite.variables import parse_command_line_value

from project import ROOT, passing

STORED = "actual: {y: [1]}, expected: {y: [1]}"
BOARD = "runtime: command, options: {argv: [board]}"


def load(project, suite, purpose="run", **variables):
    given = {name: parse_command_line_value(text) for name, text in variables.items()}
    return {each.id: each for each in load_suite(str(project.write("s/suite.yaml", suite)), given, purpose).cases}


def test_layers_apply_in_order_and_null_unsets(project):
    cases = load(project, """
        defaults: {timeout: 1, retries: 1, threads: 1, tags: [a], model: m.onnx, expected: {y: [1]}}
        cases:
          - name: c
            retries: 2
            threads: 2
            tags: null
            matrix: {threads: [3, 4], n: [0.50]}
            overrides: [{when: {threads: 4}, threads: 5, description: "n is ${n}, not $${n}"}]
    """)  # fmt: skip
    assert {
        key: (c.plan.timeout, c.plan.retries, c.plan.model.threads, c.tags, c.description) for key, c in cases.items()
    } == {
        "c[threads=3,n=0.50]": (1, 2, 3, None, None),
        "c[threads=4,n=0.50]": (1, 2, 5, None, "n is 0.50, not ${n}"),
    }


def test_paths_are_relative_to_where_they_were_typed(project, monkeypatch):
    monkeypatch.setenv("STEM", "env")
    project.write("s/sub/more.yaml", {"vars": {"dir": "own"}, "cases": [passing("included", actual="${dir}/a.npy")]})
    suite = {
        "include": ["sub/more.yaml"],
        "vars": {"dir": "here", "file": "${dir}/${env:STEM}.npy"},
        "defaults": {"timeout": 5},
        "cases": [passing("root", actual="${file}")],
    }
    cases = load(project, suite)
    assert [case.plan.actual for case in cases.values()] == [
        str(project / "s/here/env.npy"),
        str(project / "s/sub/own/a.npy"),
    ]
    assert cases["included"].plan.timeout == 600
    assert load(project, suite, dir="2024")["root"].plan.actual == str(project / "2024/env.npy")
    assert [case.plan.actual for case in load(project, suite, dir="x").values()] == [
        str(project / "x/env.npy"),
        str(project / "x/a.npy"),
    ]


@pytest.mark.parametrize(
    ("keys", "unchecked"),
    [
        ({"matrix": {"unchecked": [["a"], "b"]}}, [["a"], ["b"]]),
        ({"matrix": {"unchecked": ["a", "b"]}, "description": "${unchecked}"}, [["a"], ["b"]]),
    ],
)
def test_an_axis_named_after_a_key_sets_it_even_if_it_is_read(project, keys, unchecked):
    assert [case.plan.unchecked for case in load(project, [passing("a", **keys)]).values()] == unchecked


@pytest.mark.parametrize(
    ("argv", "reference", "runs_on"),
    [
        ("{model}", {"model": "r.onnx"}, ("command", "npu")),
        ("{model}", {"model": "r.py:f"}, ("python", "cpu")),
        ("{inputs}", {"model": "r.onnx"}, ("onnxruntime", "cpu")),
        ("{inputs}", {"model": {"build": "r.py:f"}}, (None, "cpu")),
        ("{inputs}", {"model": "r.onnx", "options": {"argv": ["simulator", "{model}"]}}, ("command", "npu")),
    ],
)
def test_a_reference_inherits_a_command_only_if_that_would_run_its_model(project, argv, reference, runs_on):
    case = {"name": "a", "runtime": "command", "device": "npu", "options": {"argv": ["board", argv]}}
    side = load(project, [{**case, "reference": reference}])["a"].plan.reference
    assert ((side.runtime, side.device), bool(side.options)) == (runs_on, runs_on[0] == "command")


def test_yaml_1_2_anchors_and_merges(project):
    cases = load(project, """
        cases:
          - &first {name: no, actual: {on: [010, 1e3, 0x1F, .inf, "1"]}, expected: {on: [1]}, skip: false}
          - {name: quoted, <<: *first, timeout: "1.5"}
          - {name: 1.10, <<: *first}
    """)  # fmt: skip
    assert (list(cases), cases["quoted"].plan.timeout) == (["no", "quoted", "1.10"], 1.5)
    assert (cases["1.10"].plan.actual["on"].values, cases["1.10"].plan.skip) == (
        [10, 1000.0, 31, float("inf"), "1"],
        None,
    )


def test_every_mistake_is_shown_with_its_place_its_line_and_the_nearest_name(project):
    with pytest.raises(UsageError) as raised:
        load(project, """
            defaults: {retrys: 1}
            cases:
              - name: a
                model: m.onnx
                runtime: onnxruntim
                dataset: {format: text, file: a.csv, colum: x}
              - name: b
                actual: {y: {random: gauss}}
                compare: [exact, {mode: cosine, minn: 1}]
                expected: {y: "${nobody}"}
        """)  # fmt: skip
    assert [(p.line + 1, p.column + 1, p.message.rpartition("; ")[2]) for p in raised.value.problems] == [
        (1, 12, "did you mean 'retries'?"),
        (5, 14, "did you mean 'onnxruntime'?"),
        (6, 42, "did you mean 'column'?"),
        (8, 26, "valid: uniform, normal, beta, laplace, triangular, relu, sigmoid, softmax, tanh"),
        (9, 22, "`min` is missing"),
        (9, 37, "did you mean 'min'?"),
        (10, 19, "declare it in `vars`"),
    ]
    assert "s/suite.yaml:5:14: unknown runtime" in str(raised.value)
    assert "\n        runtime: onnxruntim\n                 ^" in str(raised.value)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("actual: {y: [1]}", "could never fail"),
        ("expected: {y: [1]}", "nothing to run"),
        ("actual: {y: [1]}, compare: exact", "needs `expected` or `reference`"),
        ("actual: {y: [1]}, labels: [0], compare: {mode: top_k, min_relative: 99%}", "a `reference`"),
        ("model: m.onnx, expected: {y: [1]}, reference: {}", "not both"),
        ("model: m.onnx, benchmark: {max_ratio: 1}", "needs a `reference`"),
        (BOARD + ", reference: {runtime: command, model: r.bin}", "compared with itself"),
        (BOARD + ", device: npu, reference: {device: cpu}", "holds no {device}"),
        ("discover: ., matrix: {model: [a.onnx, b.onnx]}", "`model` can't be set"),
        (STORED + ", allow_warnings: [zero-pass]", "did you mean 'zeros-pass'"),
        (STORED + ", xfail: {reason: r, when: data, checks: [exact on y]}", "`checks` has no effect"),
        ("model: m.bin, compare: range", "name a `runtime`"),
        ("model: m.py, compare: range", "file.py:name"),
        ("model: hf://a/b/m.onnx, compare: range", "OWNER/REPO@REVISION/FILE"),
        ("model: m.onnx, compare: range, options: {provider_option: {}}", "did you mean 'provider_options'"),
        ("model: ${m}, compare: range", "must be quoted"),
        (STORED + ", compare: {mode: exact, max_mismatch: 5}", "must be a share"),
        (STORED + ", compare: {mode: tolerance, atol: .nan}", "finite"),
        (STORED + ", compare: {mode: exact, region: 'import os'}", "not a numpy slice"),
        (STORED + ", compare: []", "must not be empty"),
        (STORED + ", xfail: {reason: r, when: crashed}", "did you mean 'crash'"),
        (STORED + ", name: b", "duplicate key 'name'"),
        (STORED + ", memory: plenty", "byte"),
        (STORED + ", matrix: {n: []}", "one or more"),
        (STORED + ", matrix: {devices: [cpu, cuda]}", "did you mean 'device'"),
        (STORED + ", matrix: {n: [1, 1]}", "duplicate id"),
        (STORED + ", matrix: {n: [cat]}, overrides: [{when: {n: cats}, skip: x}]", "did you mean 'cat'"),
        (STORED + ", inputs: {x: {random: uniform, dtype: int8}}", "need `low` and `high`"),
        (STORED + ", inputs: {x: {fill: 1, seed: 2}}", "`seed` doesn't apply"),
        (STORED + ", inputs: {x: {fill: 1, shape: [99999, 99999]}}", "limit of 8 GiB"),
        (STORED + ", retries: 1000000", "at most 100,"),
        (STORED + ", threads: 1000000", "at most 4,096"),
        (STORED + ", dataset: {format: made_up, batch: 1000000000}", "at most 1,000,000,"),
        (STORED + ", dataset: {format: made_up, resize: 100000}", "at most 8,192"),
        ("model: m.onnx, benchmark: {iterations: 1000000000000}", "at most 10,000,000,"),
        ("model: m.onnx, benchmark: {warmup: 1000000000000}", "at most 10,000,000,"),
        ("model: m.onnx, benchmark: {requests: 100000}", "at most 1,024"),
        ("model: m.onnx, benchmark: {shapes: [{x: [1, 1000000000]}]}", "may have 536,870,912"),
        ("model: m.onnx, benchmark: {seconds: 400, shapes: [{}, {}]}", "would take 800 s, and the case's `timeout`"),
        (STORED + ", matrix: {a: &r [1,2,3,4,5,6,7,8], b: *r, c: *r, d: *r, e: *r, f: *r}", "limit of 200,000 cases"),
        (STORED + ", inputs: {x: " + "[" * 70 + "]" * 70 + "}", "limit of nesting"),
        (STORED + ", inputs: &self {x: *self}", "no anchor"),
        (STORED + ", description: !!python/name:os.system x", "not allowed"),
    ],
)
def test_mistakes(project, case, words):
    with pytest.raises(UsageError, match=words):
        load(project, f"cases:\n- {{name: a, {case}}}")


@pytest.mark.grid
@pytest.mark.parametrize("reference", ["*v{}", '"${{v{}}}"'], ids=["aliases", "variables"])
def test_a_bomb_is_refused(project, reference):
    levels = "".join(f"  v{i + 1}: &v{i + 1} [{', '.join([reference.format(i)] * 30)}]\n" for i in range(9))
    with pytest.raises(UsageError, match="limit of 5,000,000 nodes"):
        load(
            project,
            f"vars:\n  v0: &v0 [1]\n{levels}cases: [{{name: a, {STORED}, inputs: {{x: {reference.format(9)}}}}}]",
        )


def test_variables_that_are_unset_undeclared_or_circular(project):
    suite = {
        "description": "Get it there.",
        "vars": {"a": None, "b": "${b}"},
        "cases": [passing("${a}", description="${b}")],
    }
    with pytest.raises(UsageError, match=r"(?s)--var a=VALUE\s+Get it there.*b → b"):
        load(project, suite)
    with pytest.raises(UsageError, match="declares no such variable"):
        load(project, suite, a="1", b="2", c="3")


def test_only_validate_asks_for_files_and_not_those_of_skipped_cases(project):
    suite = [passing("a", expected="gold.npz"), passing("b", actual="other.npy", skip="later")]
    assert len(load(project, suite)) == 2
    with pytest.raises(UsageError, match=r"(?s)1 mistake.*gold\.npz.*orchestrator record"):
        load(project, suite, "validate")


@pytest.mark.parametrize(("name", "make"), [("suite", build_suite_schema), ("results", results_json.build_schema)])
def test_the_stored_schemas_are_current(name, make):
    assert json.loads((ROOT / f"schemas/{name}.schema.json").read_text()) == json.loads(json.dumps(make())), (
        "run: make schemas"
    )


@functools.cache
def validator_of(file):
    schema = json.loads(file.read_text())
    kind = jsonschema.validators.validator_for(schema)
    kind.check_schema(schema)
    return kind(schema)


@pytest.mark.parametrize("path", sorted(ROOT.glob("suites/*/suite.yaml")), ids=lambda path: path.parent.name)
def test_shipped_suites_point_to_the_schema_and_fit_it(path):
    text = path.read_text()
    schema = path.parent / text.partition("\n")[0].partition("$schema=")[2]
    # An editor reads YAML 1.2, where these are numbers.
    validator_of(schema.resolve()).validate(yaml.safe_load(text.replace(": 1e-", ": 1.0e-")))
