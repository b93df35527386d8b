"""Exposing every tensor turns fusions off. A failure that then vanishes is found by exposing one at a time."""

from collections.abc import Collection

from orchestrator.analysis.locate.comparison import Comparison
from orchestrator.analysis.spread import Spread
from orchestrator.common.dtypes import Array
from orchestrator.records.analyses import Layer

_UNEXPLAINED = 500  # An output's error of so many roundings doesn't come from rounding.


def find_bad_fusion(comparison: Comparison, outputs: Collection[str], *, has_departure: bool) -> Layer | None:
    """Return the last tensor of a fused part that makes the outputs wrong, if one does."""
    own, theirs = comparison.model.run_whole(), comparison.reference.run_whole()
    paired = [name for name in outputs if name in own and comparison.pairs[name].name in theirs]
    errors = {x: _measure(comparison, x, own[x], theirs[comparison.pairs[x].name]) for x in paired}
    if not errors:
        return None
    output = max(errors, key=lambda name: errors[name].relative)
    failure = errors[output].relative
    vanishes = comparison.errors[output] < failure / 10 and failure > comparison.rounding
    is_unexplained = not has_departure and failure > _UNEXPLAINED * comparison.rounding
    return _bisect(comparison, output, errors[output]) if vanishes or is_unexplained else None


def _bisect(comparison: Comparison, output: str, failure: Spread) -> Layer | None:
    """Find a tensor that is off while all that it is made from are right."""
    model, reference, bad, error = comparison.model, comparison.reference, output, failure
    suspects = [name for name in model.trace([output]).made if name in comparison.pairs and name != output]
    while suspects:
        name = suspects[len(suspects) // 2]
        ((_, own),), ((_, theirs),) = model.replay([name], {}), reference.replay([comparison.pairs[name].name], {})
        spread, above = _measure(comparison, name, own, theirs), set(model.trace([name]).made)
        if spread.relative > max(10 * comparison.errors[name], failure.relative / 1000):
            bad, error, suspects = name, spread, [each for each in suspects if each in above and each != name]
        else:
            suspects = [each for each in suspects if each not in above]
    if error.relative <= 10 * comparison.errors[bad]:  # It is as far off with no fusions.
        return None
    layer = comparison.describe(bad, list(comparison.pairs).index(bad))
    layer.error, layer.own_error, layer.max_abs_error = error.relative, error.relative, error.max_abs_error
    return layer


def _measure(comparison: Comparison, name: str, own: Array, theirs: Array) -> Spread:
    layout = comparison.pairs[name].layout
    return comparison.ruler.measure(own, layout.apply(theirs) if layout else theirs)
