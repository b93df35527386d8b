"""Set up Jinja2 so that users' text stays text."""

import functools
import math
import types
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
from jinja2.runtime import Context, Macro

from orchestrator.common import wording
from orchestrator.reports import phrases
from orchestrator.reports.html import differences, load_plots, plotting, sharing, sides, sweep_plots

_OWN = Path(__file__).parent.parent / "templates"
_PLAIN_CALLABLES = types.FunctionType, types.MethodType, types.BuiltinFunctionType, type(functools.cache(id))
_FOR_THE_CONTEXT = {"_loop_vars", "_block_vars"}  # Only a callable that takes the context needs these.


class _QuickContext(Context):
    """Jinja inspects each callable at each call, which costs more than most of our macros and functions do."""

    def call(self, callee: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.keys() <= _FOR_THE_CONTEXT:
            if type(callee) is Macro:
                return callee(self.eval_ctx, *args)
            if type(callee) in _PLAIN_CALLABLES and not hasattr(callee, "jinja_pass_arg"):
                return callee(*args)
        return super().call(callee, *args, **kwargs)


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
    jinja.context_class = _QuickContext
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
        "marked_places": differences.mark_places,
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
        "SharedMarkup": sharing.SharedMarkup,
        "remembered": functools.lru_cache(maxsize=2048),  # For a macro that many cases call alike.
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
