"""For a failure that exposing tensors cures: expose one at a time, which keeps the fusions before it."""

from orchestrator.analysis.locate.probe import Probe, spread_between
from orchestrator.records.analyses import Layer


def first_bad_layer(model: Probe, reference: Probe, layers: list[Layer], output: str, failure: float) -> Layer:
    """A tensor that is off while all that it is made from are right. `failure` is the error of `output`."""
    by_tensor = {layer.tensor: layer for layer in layers}

    def ancestors(name: str) -> set[str]:
        return {made for i in model.graph.nodes_for([name])[0] for made in model.graph.nodes[i].output}

    bad = by_tensor[output].model_copy(update={"error": failure, "own_error": failure})
    above = ancestors(output) - {output}
    suspects = [name for name in by_tensor if name in above]
    while suspects:
        name = suspects[len(suspects) // 2]
        spread, above = spread_between(model.tensors([name])[name], reference.tensors([name])[name]), ancestors(name)
        if spread.relative > max(10 * by_tensor[name].error, failure / 1000):
            errors = {"error": spread.relative, "own_error": spread.relative, "max_abs_error": spread.max_abs_error}
            bad = by_tensor[name].model_copy(update=errors)
            suspects = [each for each in suspects if each in above and each != name]
        else:
            suspects = [each for each in suspects if each not in above]
    return bad
