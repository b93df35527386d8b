"""Explains data that doesn't fit a side, with both signatures, the data, and what would probably mend it."""

import dataclasses
from collections.abc import Iterator

from orchestrator.common.errors import DataError
from orchestrator.common.wording import to_flow_yaml
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.sides.feed import Feed, derive_input
from orchestrator.tensors.matching import Match, match_tensors
from orchestrator.tensors.plain.signature import Signature, TensorInfo, build_misfit_error, describe_values


def explain(why: str, feed: Feed, batch: SideBatch, *, is_reference: bool, has_dataset: bool) -> DataError:
    more = {}
    if feed.other and feed.other.signature is not None and feed.other.signature != feed.signature:
        other = "model" if is_reference else "reference"
        more[f"the {other} takes"] = "; ".join(map(str, _list_inputs_to_feed(feed.other, batch) or ())) or "nothing"
    where = " in `reference`" if is_reference else ""
    advice = [f"{each}{where}" for each in _advise_on_feed(feed, batch)]
    if (size := _find_other_batch_size(feed, batch)) and (is_reference or has_dataset):
        advice.append(f"`batch: {size}`{where or ' in `dataset`'}")
    if advice:
        more["try"] = ", and ".join(advice)
    return build_misfit_error(describe_values(batch.inputs), _list_inputs_to_feed(feed, batch), why, more)


def _list_inputs_to_feed(feed: Feed, batch: SideBatch) -> Signature:
    supplied = feed.find_supplied(batch.inputs)
    return feed.signature and [info for info in feed.signature if info.name not in supplied]


def _advise_on_feed(feed: Feed, batch: SideBatch) -> Iterator[str]:
    sources = feed.map_sources(batch.inputs)
    takers = [info.replace_length(None) if len(info.shape or ()) > 1 else info for info in feed.inputs or ()]
    given = [
        dataclasses.replace(info, dtype=None) if info.name in batch.form.adaptable else info
        for info in describe_values(batch.inputs)
    ]
    by_name, supplied = {info.name: info for info in given}, feed.find_supplied(batch.inputs)
    found: dict[str, Match] = {}
    for info in takers:
        if data := by_name.get(sources[info.name]):  # It keeps its data, which may need a change.
            found |= match_tensors([dataclasses.replace(info, aliases=(data.name,))], [data])
    settled = found.keys() | supplied
    needed = [x for x in takers if x.name not in settled and (x.required or x.name in feed.stated)]
    unfed = [x for x in needed if derive_input(sources[x.name], batch, for_a_decoder=bool(supplied)) is None]
    taken = set(sources.values())
    found |= match_tensors(unfed, [info for info in given if info.name not in taken])
    proposed = {name: each.as_feed() for name, each in found.items() if each.as_feed() != name}
    stated = {name: spec.model_dump(exclude_none=True) for name, spec in feed.stated.items()}
    spelt_out = {name: {"from": each} if isinstance(each, str) else each for name, each in proposed.items()}
    if proposed and spelt_out != stated:
        yield f"`feed: {to_flow_yaml(proposed)}`"
    for info in unfed:
        if info.name not in found:
            yield f"data named {info.name!r}, or `feed` or `state` for it"


def _find_other_batch_size(feed: Feed, batch: SideBatch) -> int | None:
    size, sources = feed.find_fixed_rows(batch.inputs), feed.map_sources(batch.inputs)
    fits_otherwise = all(
        TensorInfo(shape=wanted.shape).replace_length(None).accepts(batch.inputs.get(sources[info.name]))
        for info, wanted in zip(feed.inputs or (), feed.wants or (), strict=True)
    )
    return size if fits_otherwise and size != batch.rows else None
