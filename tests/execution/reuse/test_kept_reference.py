"""A reference whose outputs are kept isn't loaded, and the case ends just as if it had been."""

import numpy as np
import pytest

import decoders
import translators
from reusing import list_printed, notes, outcomes, reuse, write_model

KEPT = "the reference didn't run"
RUNNING_SUM = """
    print("load")
    total = 0
    def f(x):
        global total
        print("call")
        total = total + x.sum()
        return x + total
"""


def case(name="a", batch=2, **keys):
    dataset = {"format": "arrays", "inputs": {"x": "x.npy"}, "batch": batch}
    return {"name": name, "model": "code.py:f", "reference": {"model": "source.py:f"}, "dataset": dataset, **keys}


def test_a_reference_answers_once_for_all_cases_and_runs(checkout):
    np.save("x.npy", np.arange(12.0).reshape(4, 3))
    write_model(checkout, 1)
    write_model(checkout, "print('call') or 1", setup="print('load')", name="source.py")
    run = reuse(checkout, [case("a"), case("b")])
    assert [list_printed(run, name) for name in "ab"] == [["load", "call", "call"], []]
    write_model(checkout, 2)
    run = reuse(checkout, [case("a")])
    assert run.ends == {"a": "failed"} and not list_printed(run, "a") and KEPT in notes(run, "a")
    assert run["a"]["checks"] == checkout.run([case("a")], out="plain")["a"]["checks"]
    write_model(checkout, 2, name="source.py")
    assert outcomes(reuse(checkout, [case("a")])) == {"a": "passed"}
    write_model(checkout, 3, name="source.py")
    assert outcomes(reuse(checkout, [case("a")])) == {"a": "failed"}


@pytest.mark.grid("3")
@pytest.mark.parametrize("width", [3, 5_000_000])
def test_a_reference_with_state_catches_up_when_later_data_has_changed(checkout, width):
    """Past 64 MiB of inputs, the case starts over instead."""
    checkout.write("source.py", RUNNING_SUM)
    checkout.write("code.py", RUNNING_SUM.replace("print", "str"))
    data = np.ones((3, width))
    for last in (1, 2):
        data[-1] = last
        np.save("x.npy", data)
        run = reuse(checkout, [case(batch=1, allow_warnings=["constant-pass"])])
        assert outcomes(run) == {"a": "passed"} and list_printed(run, "a") == ["load", "call", "call", "call"]


@pytest.mark.heavy
def test_weights_that_both_sides_draw_at_random_are_not_kept(checkout):
    np.save("x.npy", np.arange(12.0).reshape(4, 3))
    checkout.write("shared.py", "import numpy\nWEIGHTS = numpy.random.rand(3)")
    for number in range(2):
        checkout.write("code.py", f"import shared\ndef f(x): return x * shared.WEIGHTS  # {number}")
        checkout.write("source.py", "import shared\ndef f(x): return x * shared.WEIGHTS")
        assert outcomes(reuse(checkout, [case()])) == {"a": "passed"}


@pytest.mark.grid("patch")
@pytest.mark.parametrize(
    "meddling",
    ["np.tanh = np.sin", "shared.SHIFT = 1", "shared.configure(1)", "np.random.seed(1)", "lib = np\nlib.tanh = np.sin"],
    ids=["patch", "set", "call", "seed", "alias"],
)
def test_outputs_that_the_model_had_a_hand_in_serve_no_other_model(checkout, meddling):
    np.save("x.npy", np.arange(12.0).reshape(4, 3))
    configure = "def configure(x):\n    global SHIFT\n    SHIFT = x" * ("configure" in meddling)
    checkout.write("shared.py", f"SHIFT = 0\n{configure}")
    noise = "np.random.rand()" if "seed" in meddling else "0"
    checkout.write("source.py", f"import numpy as np, shared\ndef f(x): return np.tanh(x) + shared.SHIFT + {noise}")
    noise = "np.random.RandomState(1).rand()" if "seed" in meddling else "0"
    alike = f"def f(x): return np.{'sin' if 'sin' in meddling else 'tanh'}(x) + {int('shared' in meddling)} + {noise}"
    for line, ending in ((meddling, "passed"), ("", "failed")):
        checkout.write("code.py", f"import numpy as np, shared\n{line}\n{alike}")
        assert outcomes(reuse(checkout, [case(batch=4)])) == {"a": ending}


@pytest.mark.heavy
def test_an_edit_to_the_file_that_first_imported_pytorch_costs_only_its_own_case(checkout):
    np.save("x.npy", np.arange(12.0, dtype="f4").reshape(4, 3))
    module = "import torch\ndef make():\n    torch.manual_seed(0)\n    return torch.nn.Linear(3, 2)\n"
    for name in ("a", "b", "source"):
        checkout.write(f"{name}.py", module)
    source = {"runtime": "torch", "reference": {"model": "source.py:make"}, "inputs": {"input": "x.npy"}}
    cases = [{"name": name, "model": f"{name}.py:make", **source} for name in "ab"]
    assert KEPT in notes(reuse(checkout, cases), "b")
    checkout.write("a.py", f"{module}# An edit.")
    run = reuse(checkout, cases)
    assert outcomes(run) == {"a": "passed", "b": "reused"} and KEPT in notes(run, "a")


def build_decoder_case(checkout):
    for name in ("model", "source"):
        decoders.save_decoder(checkout / f"{name}.onnx")
    inputs = {"input_ids": [[1, 2, 3]]}
    return {
        "model": "model.onnx",
        "reference": {"model": "source.onnx"},
        "inputs": inputs,
        "generate": {"max_new_tokens": 5},
    }


def build_parts_case(checkout):
    model, source = (translators.save_export(checkout / name) for name in ("model", "source"))
    return translators.talk(checkout, model=model, reference={"model": source})


def build_rounding_case(checkout):
    for name in ("code.py", "source.py"):
        checkout.write(name, "import numpy\ndef f(x): return numpy.exp(x).sum(axis=1)")
    inputs = {"x": {"random": "normal", "shape": [4, 64], "dtype": "float32"}}
    return {"model": "code.py:f", "reference": {"model": "source.py:f"}, "inputs": inputs, "compare": "rounding"}


def build_doubted_case(checkout):
    np.save("x.npy", np.arange(12.0).reshape(4, 3))
    write_model(checkout, 1)
    source = """
        import orchestrator
        class Own(orchestrator.Runtime):
            needs_model = False
            def infer(self, inputs):
                self.warnings.append("it fell back")
                return {"output": inputs["x"]}
    """
    checkout.write("source.py", source)
    return case(reference={"runtime": "source.py:Own", "model": None})


@pytest.mark.grid("build_decoder_case")
@pytest.mark.parametrize("build", [build_decoder_case, build_parts_case, build_rounding_case, build_doubted_case])
def test_each_kind_of_reference_gives_the_same_result_from_its_tape(checkout, build):
    keys = build(checkout)
    plain = checkout.run([{**keys, "name": "a"}])["a"]
    reuse(checkout, [{**keys, "name": "first"}])
    kept = reuse(checkout, [{**keys, "name": "a"}])["a"]
    assert plain["checks"] and KEPT in kept["notes"].pop()
    assert {"notes": [], **plain, "seconds": 0} == {**kept, "seconds": 0}
