"""If exposing all tensors cures a failure, they are exposed one at a time, which keeps the fusions before each."""

from orchestrator.analysis.locate.probe import Probe
from orchestrator.analysis.spread import measure_spread
from orchestrator.records.analyses import Layer


def find_first_bad_layer(model: Probe, reference: Probe, layers: list[Layer], output: str, failure: float) -> Layer:
    """Find a tensor that is off while all that it is made from are right. `failure` is the error of `output`."""
    by_tensor = {layer.tensor: layer for layer in layers}
    bad = by_tensor[output].model_copy(update={"error": failure, "own_error": failure})
    above = model.trace([output]).made - {output}
    suspects = [name for name in by_tensor if name in above]
    while suspects:
        name = suspects[len(suspects) // 2]
        spread = measure_spread(model.capture([name])[name], reference.capture([name])[name])
        above = model.trace([name]).made
        if spread.relative > max(10 * by_tensor[name].error, failure / 1000):
            errors = {"error": spread.relative, "own_error": spread.relative, "max_abs_error": spread.max_abs_error}
            bad = by_tensor[name].model_copy(update=errors)
            suspects = [each for each in suspects if each in above and each != name]
        else:
            suspects = [each for each in suspects if each not in above]
    return bad
