"""Choose the checks with which a first suite compares two sides."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.common.wording import to_flow_yaml
from orchestrator.execution.inspection.models import Inspected
from orchestrator.execution.inspection.trials import Signal
from orchestrator.runtimes.onnx.quantisation import Quantisation

Measured = dict[str, Signal | bool]
_LOWEST_DB, _HIGHEST_DB = 3, 30
_ABOVE_WORTHLESS_DB = 2
_ROOM_DB = 6  # Another CPU rounds in its own way. This lets the noise double.
# Weights of at least so many bits → the mean KL that they may cause against their source, and against themselves.
_KL_BY_BITS = {32: (1e-5, 1e-5), 16: (0.005, 0.005), 8: (0.05, 0.005), 5: (0.2, 0.02), 0: (1, 0.02)}
_OF_WORTHLESS_KL, _LOWEST_KL = 1 / 3, 1e-9


class Checks(NamedTuple):
    text: str  # It is the key `compare`, with its remarks and with no indent.
    unchecked: list[str]


def choose_tolerance(measured: Measured, *, is_half: bool, same_dtypes: bool) -> Checks:
    """Narrow the usual bounds for outputs that are small or much alike, among which a wrong model could hide."""
    signals = [] if is_half else [each for each in measured.values() if isinstance(each, Signal)]
    usual = 1e-2 if is_half else 1e-3
    atol = min([usual, *(max(each.spread / 20, each.peak * 1e-5) for each in signals)])
    rtol = min([usual, *(max(each.spread / each.peak / 20, 1e-5) for each in signals)])
    bounds = f"atol: 1e{math.floor(math.log10(atol))}, rtol: 1e{math.floor(math.log10(rtol))}"
    keys = f"mode: tolerance, {bounds}{'' if same_dtypes else ', check_dtype: false'}"
    return Checks(f"compare: {{{keys}}}  # a guess: `orchestrator calibrate` measures one\n", [])


def choose_noise_limits(measured: Measured, quantisation: Quantisation) -> Checks:
    """Limit each output's noise. What was measured may raise a limit but never lowers it, so a wrong model fails."""
    least = _estimate_least_db(quantisation)
    has_a_signal = any(isinstance(each, Signal) for each in measured.values())
    lines, unchecked = [], []
    for name, found in measured.items():
        if isinstance(found, Signal):
            floor = math.ceil(max(least, found.worthless_db + _ABOVE_WORTHLESS_DB))
            limit = max(floor, min(math.floor(found.db - _ROOM_DB), _HIGHEST_DB))
            check = {"mode": "snr", "output": name, "min_db": limit}
            remark = f"it has {found.db:.1f} dB here, and a worthless output would have {found.worthless_db:.1f}"
            lines.append(f"  - {to_flow_yaml(check)}  # {remark}\n")
        elif found or not has_a_signal:
            lines.append(f"  - {to_flow_yaml({'mode': 'exact', 'output': name})}\n")
        else:  # Noise in the scores may change a class id.
            unchecked.append(name)
    if not lines:
        return Checks(f"compare: {{mode: snr, min_db: {math.ceil(least)}}}  # a guess\n", [])
    return Checks("compare:  # quantising adds noise; these limits are guesses\n" + "".join(lines), unchecked)


def _estimate_least_db(quantisation: Quantisation) -> float:
    """A bit is worth 6 dB, of which outliers may cost half. The products' errors add up, partly in step."""
    if quantisation.products is None:
        return _LOWEST_DB
    return max(3 * quantisation.bits - 15 * math.log10(max(quantisation.products, 1)), _LOWEST_DB)


def choose_kl_limits(sides: Sequence[Inspected], worthless_kl: float | None) -> tuple[float, float]:
    """Limit a decoder against its source, and against itself. Where logits are much alike, the limits shrink."""
    widths = [side.quantisation.bits if side.quantisation else 32 if side.is_float32 else 16 for side in sides]
    of_the_pair, of_the_model = (next(x for x in _KL_BY_BITS if bits >= x) for bits in (min(widths), widths[0]))
    highest = float(f"{max(worthless_kl * _OF_WORTHLESS_KL, _LOWEST_KL):.1g}") if worthless_kl else math.inf
    return min(_KL_BY_BITS[of_the_pair][0], highest), min(_KL_BY_BITS[of_the_model][1], highest)
