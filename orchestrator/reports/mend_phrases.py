"""Word what `mend` found, for the terminal and for its page alike."""

from collections.abc import Iterator

from orchestrator.common.wording import format_number, plural
from orchestrator.records.analyses import LowPrecision, Mended, MendedPart


def name_outcome(found: Mended) -> str:
    if found.mended:
        return f"Mended, with {len(found.kept):,} of {plural(found.units, 'unit')} in float"
    return "Nothing to mend" if found.passed else "Not mended"


def format_size(size: float) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:,.1f} kB"


def list_figures(found: Mended) -> Iterator[tuple[str, str]]:
    sizes, low, latency = found.bytes, found.low_precision, found.latency
    if sizes.mended is not None:
        inputs = f"the model has {format_size(sizes.model)}, and its source {format_size(sizes.reference)}"
        yield "size", f"{format_size(sizes.mended)}; {inputs}"
    if found.parts and found.mended:
        counts = {part: sum(unit.part == part for unit in found.kept) for part in found.parts}
        yield (
            "parts",
            "; ".join(f"{x}, {plural(n, 'unit') + ' in float' if n else 'as it was'}" for x, n in counts.items()),
        )
    if "mended" in low and low["model"].products:
        yield "in low precision", f"{_describe_low(low['mended'])}; the model has {_describe_low(low['model'])}"
    if latency:
        ratios = f"{latency.to_model:.2f}× the model's, and {latency.to_reference:.2f}× its source's"
        yield "latency", f"{format_number(latency.median_ms, 3)} ms a batch; {ratios}"
    if found.confirmed:
        yield "confirmed", f"it holds on the {found.unseen_samples:,} samples that the search didn't see"
    if found.steps:
        yield "search", f"{plural(found.evaluations, 'evaluation')}, on {plural(found.searched_samples, 'sample')}"


def list_recipes(found: Mended) -> Iterator[tuple[str, str]]:
    """Yield what to paste into the script that quantises the source, each with a label."""
    graphs: dict[str, Mended | MendedPart] = {f"a graph of the {part}": each for part, each in found.parts.items()}
    for name, graph in (graphs or {"a model": found}).items():
        if graph.exclude:
            yield f"For {name} like this from your own quantiser, leave these nodes out", repr(graph.exclude)
        if graph.extra_options:
            yield "Give ONNX Runtime's quantize_static these extra_options too", repr(graph.extra_options)


def _describe_low(low: LowPrecision) -> str:
    return f"{low.arithmetic:.0%} of the arithmetic, in {low.products:,} of {plural(low.of, 'product')}"
