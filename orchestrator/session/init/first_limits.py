"""Choose the checks with which a first suite compares two sides."""

import math
from collections.abc import Sequence
from typing import Any

from orchestrator.common.notices import Code
from orchestrator.common.wording import to_flow_yaml
from orchestrator.execution.inspection.models import Inspected
from orchestrator.execution.inspection.trials import Likeness, Signal

Measured = dict[str, Signal | Likeness]
_LOWEST_DB, _HIGHEST_DB = 3, 30
_ABOVE_WORTHLESS_DB, _HALF_NOISE_DB = 1, 6
# Gaps between a source and a spoilt one. Noise can favour the spoilt one a little, so failing takes a wider gap.
_TELLING_DB, _DAMNING_DB = 0.5, 1.5
_CHANCE_DB = 26  # This is three deviations of such a gap, if it is measured on one value.
_HALF_TOLERANCE = 1e-2
_MOST_CHANGED_IDS = 0.5
_ROOM_DB = 6  # Another CPU rounds in its own way. This lets the noise double.
# Weights of at least so many bits → the mean KL that they may cause against their source, and against themselves.
_KL_BY_BITS = {32: (1e-5, 1e-5), 16: (0.005, 0.005), 8: (0.05, 0.005), 5: (0.2, 0.02), 0: (1, 0.02)}
_OF_WORTHLESS_KL, _LOWEST_KL = 1 / 3, 1e-9


def choose_checks(measured: Measured, sides: Sequence[Inspected], *, same_dtypes: bool = True) -> str:
    """Return the key `compare`, with its remarks and with no indent."""
    if any(side.quantisation for side in sides):
        return _choose_noise_limits(measured, _estimate_least_db(sides))
    is_half = not all(side.is_float32 for side in sides)
    if is_half and any(isinstance(each, Signal) and each.error > _HALF_TOLERANCE / 2 for each in measured.values()):
        return _choose_noise_limits(measured, _HIGHEST_DB)  # In a deep model, the rounding adds up.
    return _choose_tolerance(measured, is_half=is_half, same_dtypes=same_dtypes)


def choose_sweep_checks(measured: Measured, sides: Sequence[Inspected], *, hides_overflows: bool = False) -> str:
    """Return keys that leave room for the noise of other shapes, or nothing where the usual checks have enough."""
    if not any(isinstance(each, Signal) for each in measured.values()) or all(side.is_float32 for side in sides):
        return ""
    least, checks = _estimate_least_db(sides), list[dict[str, Any]]()
    for name, found in measured.items():
        if isinstance(found, Signal):
            checks.append({"mode": "snr", "output": name, "min_db": round(_leave_room(found, least), 1)})
        elif found.follows_scores and found.is_one_per_row:
            checks.append({"mode": "exact", "output": name, "max_mismatch": 1})
        else:
            checks.append({"mode": "exact", "output": name} | _choose_budget(found)[0])
    has_ids = any(isinstance(each, Likeness) for each in measured.values())
    remark = "  # a near tie may change an id and fail a trial: if so, raise `max_mismatch`" * has_ids
    text = f"compare: {to_flow_yaml(checks)}{remark}\n"
    if any(check.get("max_mismatch") == 1 for check in checks):
        allowed = [Code.ZEROS_PASS.value, *[Code.FLOAT16_WIDENED.value] * hides_overflows]
        text += "# In a trial of one row, a near tie changes the only class id. So only its shape and dtype count.\n"
        text += f"allow_warnings: {to_flow_yaml(allowed)}\n"
    return text


def _leave_room(found: Signal, least: float) -> float:
    """The room never lets in a worthless output, nor noise of over half the signal that the usual limit refuses."""
    usual = _choose_least_db(found, least)[0]
    return max(usual - _ROOM_DB, min(usual, _HALF_NOISE_DB), found.worthless_db + _ABOVE_WORTHLESS_DB)


def _choose_tolerance(measured: Measured, *, is_half: bool, same_dtypes: bool) -> str:
    """Narrow the usual bounds for outputs that are small or much alike, among which a wrong model could hide."""
    signals = [] if is_half else [each for each in measured.values() if isinstance(each, Signal)]
    usual = _HALF_TOLERANCE if is_half else 1e-3
    atol = min([usual, *(max(each.spread / 20, each.peak * 1e-5) for each in signals)])
    rtol = min([usual, *(max(each.spread / each.peak / 20, 1e-5) for each in signals)])
    bounds = f"atol: 1e{math.floor(math.log10(atol))}, rtol: 1e{math.floor(math.log10(rtol))}"
    keys = f"mode: tolerance, {bounds}{'' if same_dtypes else ', check_dtype: false'}"
    return f"compare: {{{keys}}}  # a guess: `orchestrator calibrate` measures one\n"


def _choose_noise_limits(measured: Measured, least: float) -> str:
    """Limit each output's noise. What was measured may raise a limit but never lowers it, so a wrong model fails."""
    lines = []
    for name, found in measured.items():
        if isinstance(found, Signal):
            limit, remark = _choose_least_db(found, least)
            check = {"mode": "snr", "output": name, "min_db": limit}
            lines.append(f"  - {to_flow_yaml(check)}  # {remark}\n")
        else:
            budget, remark = _choose_budget(found)
            lines.append(f"  - {to_flow_yaml({'mode': 'exact', 'output': name} | budget)}{remark}\n")
    if not lines:
        return f"compare: {{mode: snr, min_db: {math.ceil(least)}}}  # a guess\n"
    return "compare:  # fewer bits add noise; these limits are guesses, and real data finds more\n" + "".join(lines)


def _choose_budget(found: Likeness) -> tuple[dict[str, float], str]:
    """Only noise in scores that are checked themselves excuses a difference."""
    if not found.differing:
        return {}, "  # if noise changes it on other data, set `max_mismatch`"
    share = f"{100 * found.differing:.2g}% of its values differ here"
    if found.follows_scores and found.differing < _MOST_CHANGED_IDS:
        budget = min(float(f"{2 * found.differing:.2g}"), _MOST_CHANGED_IDS)
        return {"max_mismatch": budget}, f"  # {share}, through the noise in the scores"
    differs = share if found.differing < 1 else "it differs here"
    return {}, f"  # {differs}, so the case fails: if noise explains that, set `max_mismatch`, or use `snr` on amounts"


def _choose_least_db(found: Signal, least: float) -> tuple[float, str]:
    """Return a limit and its remark. A model fails it if it is nearer to a spoilt source than to the real one."""
    limit = max(least, found.worthless_db + _ABOVE_WORTHLESS_DB, min(found.db - _ROOM_DB, _HIGHEST_DB))
    remark = f"it has {found.db:.1f} dB here, and a worthless output would have {found.worthless_db:.1f}"
    by_chance = _CHANCE_DB / math.sqrt(found.size)
    for how, db in found.spoilt_db.items():
        is_clear = abs(found.db - db) >= max(by_chance, _DAMNING_DB if db > found.db else _TELLING_DB)
        if is_clear and (between := min((found.db + db) / 2, db + 1)) > limit:
            limit, remark = between, f"it has {found.db:.1f} dB here, and {db:.1f} against a source {how}"
    return round(limit, 1), remark


def _estimate_least_db(sides: Sequence[Inspected]) -> float:
    """A bit is worth 6 dB, of which outliers may cost half. The products' errors add up, partly in step."""
    if not (quantised := [side.quantisation for side in sides if side.quantisation]):
        return _HIGHEST_DB
    quantisation = min(quantised, key=lambda each: each.bits)
    if quantisation.products is None:
        return _LOWEST_DB
    return max(3 * quantisation.bits - 15 * math.log10(max(quantisation.products, 1)), _LOWEST_DB)


def choose_kl_limits(sides: Sequence[Inspected], worthless_kl: float | None) -> tuple[float, float]:
    """Limit a decoder against its source, and against itself. Where logits are much alike, the limits shrink."""
    widths = [side.quantisation.bits if side.quantisation else 32 if side.is_float32 else 16 for side in sides]
    of_the_pair, of_the_model = (next(x for x in _KL_BY_BITS if bits >= x) for bits in (min(widths), widths[0]))
    highest = float(f"{max(worthless_kl * _OF_WORTHLESS_KL, _LOWEST_KL):.1g}") if worthless_kl else math.inf
    return min(_KL_BY_BITS[of_the_pair][0], highest), min(_KL_BY_BITS[of_the_model][1], highest)
