"""Set up Jinja2 so that users' text stays text."""

import functools
import math
import urllib.parse
from pathlib import Path
from typing import Any

import jinja2

from orchestrator.common import wording
from orchestrator.reports import phrases
from orchestrator.reports.html import differences, load_plots, plotting, sides, sweep_plots

_OWN = Path(__file__).parent.parent / "templates"


@functools.cache
def get_environment(overrides: Path | None = None) -> jinja2.Environment:
    """Set up Jinja. A template in `overrides` replaces ours, which it can still extend as `default/NAME`."""
    own = jinja2.FileSystemLoader(_OWN)
    loaders = [*([jinja2.FileSystemLoader(overrides)] if overrides else []), own, jinja2.PrefixLoader({"default": own})]
    jinja = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    jinja.filters |= {
        "number": wording.format_number,
        "shape": wording.format_shape,
        "line": wording.to_one_line,
        "log10": math.log10,
        "rate": wording.format_rate,
        "quoted": quote_for_url,
        "figure_beside": wording.format_figure,
        "beside": wording.format_beside,
        "compact": _abbreviate,
        "marked": differences.mark_differences,
        "visible": differences.make_visible,
    }
    jinja.globals |= {
        "plural": wording.plural,
        "phrases": phrases,
        "load_plots": load_plots,
        "plotting": plotting,
        "sides": sides,
        "sweep_plots": sweep_plots,
        "split_after": differences.split_after,
        "remembered": functools.lru_cache(maxsize=256),  # For a macro that many cases call alike.
    }
    jinja.tests["finite"] = math.isfinite
    return jinja


def quote_for_url(text: str) -> str:
    return urllib.parse.quote(text, safe="", errors="replace")


def _abbreviate(count: int) -> str:
    """Write a count in at most five characters."""
    for size, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if count >= 10 * size:
            return f"{count / size:.0f}{suffix}"
    return str(count)


def _finalize(value: Any) -> Any:
    return wording.to_printable(value) if type(value) is str else "" if value is None else value
