"""A pair may differ because of a fault, or because its two tensors were never meant to be equal. Its readers tell."""

from orchestrator.analysis.locate.comparison import Comparison

_FAR_MORE, _FAR_LESS = 3, 0.01


def drop_bad_guesses(comparison: Comparison) -> None:
    """A guess that differs stands only if the model's next nodes, given its partner, agree with theirs."""
    pairs, errors, agrees = comparison.pairs, comparison.errors, comparison.agrees
    readers = comparison.model.find_nearest_readers(pairs)

    def only_hands_on(name: str) -> bool:
        return pairs[name].is_a_guess and comparison.model.points[name].work != "computes"

    def is_vouched_for(name: str) -> bool:
        return any(agrees(each) and (not only_hands_on(each) or is_vouched_for(each)) for each in readers[name])

    def is_spoilt_by(name: str, reader: str) -> bool:
        """The reader was right until it was given this partner."""
        unaided, aided = errors[reader], comparison.own_errors[reader].relative
        return not agrees(reader) and unaided < _FAR_LESS * min(aided, errors[name])

    differing = (name for name, partner in pairs.items() if partner.is_a_guess and not agrees(name))
    bad = [x for x in differing if not is_vouched_for(x) or any(is_spoilt_by(x, reader) for reader in readers[x])]
    for name in bad:  # It grows as it is read.
        bad += [each for each in readers[name] if only_hands_on(each) and each not in bad]
    comparison.set_pairs({name: partner for name, partner in pairs.items() if name not in bad})


def find_departures(comparison: Comparison) -> list[str]:
    """Return the points that differ by their own nodes, in a way that the next nodes don't undo or ignore."""
    pairs, outputs = comparison.pairs, set(comparison.model.outputs.values())
    agreeing = {name: partner for name, partner in pairs.items() if comparison.agrees(name)}
    differing, readers = [x for x in pairs if x not in agreeing], comparison.model.find_nearest_readers(pairs)
    unaided = comparison.measure_own({x: pairs[x] for name in differing for x in (name, *readers[name])}, agreeing)

    def is_affected(reader: str) -> bool:
        noticeable = max(_FAR_MORE * comparison.own_errors[reader].relative, comparison.rounding / 2)
        return not unaided[reader].is_rounding or unaided[reader].relative > noticeable

    standing = (name for name in differing if not unaided[name].is_rounding)
    return [name for name in standing if name in outputs or any(map(is_affected, readers[name]))]
