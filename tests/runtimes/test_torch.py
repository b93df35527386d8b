import pytest


def test_torch_takes_hugging_face_outputs_and_no_pickles(project):
    project.write("code.py", """
        import torch
        from transformers.modeling_outputs import SequenceClassifierOutput
        torch.save(torch.nn.Linear(1, 1), "pickled.pt")  # For the second case.
        class Net(torch.nn.Module):
            def forward(self, x, unused=None, **more):
                return SequenceClassifierOutput(logits=x.bfloat16(), hidden_states=(x, x[:1]))
        class Hasty(Net):
            def __init__(self):
                super().__init__()
                torch.backends.mkldnn.matmul.fp32_precision = "bf16"
                torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.conv.fp32_precision = "tf32"
            def forward(self, x):
                for each in (torch.backends.mkldnn.matmul, torch.backends.cuda.matmul, torch.backends.cudnn.conv):
                    assert each.fp32_precision == "ieee"
                return super().forward(x)
    """)  # fmt: skip
    expected = {"logits": {"values": [1, 2], "dtype": "bfloat16"}, "hidden_states": [[1, 2], [1]]}
    cases = [{"name": "hf", "model": "code.py:Net"}, {"name": "pickled", "model": "pickled.pt"}]
    cases.append({"name": "full-precision", "model": "code.py:Hasty"})
    run = project.run(
        {"defaults": {"runtime": "torch", "inputs": {"x": [1.0, 2.0]}, "expected": expected}, "cases": cases}, "-j", 1
    )
    assert run.ends == {"hf": "passed", "pickled": "load", "full-precision": "passed"}
    assert (project / "pickled.pt").exists() and "no such file" not in run["pickled"]["message"]


@pytest.mark.heavy
def test_an_exported_program_is_called_as_it_was_traced(project):
    import torch

    class Net(torch.nn.Module):
        def forward(self, parts, times, *, plusThis):
            return parts[0] * times + parts[1] + plusThis

    example = [torch.ones(1), torch.ones(1)], 3
    torch.export.save(torch.export.export(Net(), example, {"plusThis": torch.ones(1)}), project / "m.pt2")
    for name, module in (("training", torch.nn.Dropout(0.5)), ("eval", torch.nn.Dropout(0.5).eval())):
        torch.export.save(torch.export.export(module, (torch.ones(8),)), project / f"{name}.pt2")
    dropout = {"name": "d", "matrix": {"model": ["training.pt2", "eval.pt2"]}, "inputs": {"input": [1] * 8}}
    case = {
        "name": "a",
        "model": "m.pt2",
        "inputs": {"parts": [[1], [10]], "plusThis": [100]},
        "expected": {"y": [113]},
    }
    run = project.run([case, {**dropout, "compare": "range"}], "--strict", "-j", 1)
    assert list(run.ends.values()) == ["passed", "failed", "passed"]
    assert "[training-mode]" in run["d[model=training.pt2]"]["warnings"][0]


GLOBAL_MODULES = """
import torch
net = torch.nn.Linear(2, 1, bias=False)
torch.nn.init.ones_(net.weight)
def original(): return net
def pruned():
    net.weight.data[:, 0] = 0
    return net
def wrapped(): return torch.nn.Sequential(original())
def wrapped_and_pruned(): return torch.nn.Sequential(pruned())
import functools
load = functools.cache(lambda: torch.nn.Linear(2, 1))
def cached_and_pruned():
    load().weight.data[:, 0] = 0
    return torch.nn.Sequential(load())
class Sum(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))
    def forward(self, input): return self.total.add_(input.sum()).clone()
total = Sum()
"""


@pytest.mark.heavy
def test_a_module_that_is_changed_in_place_is_not_its_own_reference(project):
    project.write("code.py", GLOBAL_MODULES)
    cases = [
        {"name": "both", "model": "code.py:pruned", "reference": {"model": "code.py:original"}},
        {"name": "wrapped", "model": "code.py:wrapped", "reference": {"model": "code.py:original"}},
        {"name": "inside", "model": "code.py:wrapped_and_pruned", "reference": {"model": "code.py:original"}},
        {"name": "reversed", "model": "code.py:original", "reference": {"model": "code.py:wrapped_and_pruned"}},
        {"name": "cached", "model": "code.py:cached_and_pruned", "reference": {"model": "code.py:load"}},
        {"name": "pruned", "model": "code.py:pruned", "expected": {"y": [2.0]}},
        {"name": "original", "model": "code.py:original", "expected": {"y": [3.0]}},
        {"name": "sum", "model": "code.py:total", "expected": {"y": [3.0]}},
        {"name": "copy", "model": "code.py:total", "options": {"dtype": "float64"}, "expected": {"y": [3.0]}},
    ]
    run = project.run({"defaults": {"runtime": "torch", "inputs": {"input": [1.0, 2.0]}}, "cases": cases}, "-j", 1)
    assert run.ends == dict.fromkeys(run.ends, "passed") | dict.fromkeys(
        ("both", "inside", "reversed", "cached"), "failed"
    )
    assert "code.py:pruned and code.py:original hold one and the same module" in run["both"]["message"]


def test_a_source_with_a_doubt_records_nothing(project):
    project.write("code.py", GLOBAL_MODULES)
    case = {"name": "a", "runtime": "torch", "model": "code.py:pruned", "reference": {"model": "code.py:original"}}
    project.write("suite.yaml", [case | {"inputs": {"input": [1.0, 2.0]}, "expected": "y.npy"}])
    done = project.cli("record", "suite.yaml")
    assert done.code == 3 and "[same-module]" in done.stderr and not (project / "y.npy").exists()
