"""Refuse the keys that don't go with `format: retrieval` or `format: choices`, which say how a side answers."""

from collections.abc import Iterator

from orchestrator import user_code
from orchestrator.checks.base import COMPARATORS, Mode
from orchestrator.datasets.retrieval.queries import RetrievalDataset
from orchestrator.datasets.text.choices import ChoicesDataset
from orchestrator.plan.keys import Case
from orchestrator.plan.mistakes import Mistake
from orchestrator.plan.sides import Sides


def find_dataset_mistakes(case: Case, sides: Sides) -> Iterator[Mistake]:
    if not isinstance(dataset := case.dataset, RetrievalDataset | ChoicesDataset):
        return
    subject = f"`format: {dataset.format}`"
    if case.generate:
        yield Mistake(("generate",), f"{subject} scores texts, and generates none; `null` unsets a key", at_key=True)
    if sides.has_state:
        route = ("state",) if case.state else ("reference", "state")
        yield Mistake(route, f"{subject} starts each text fresh; remove `state`", at_key=True)
    checks = enumerate(case.compare or ())
    modes = {i: COMPARATORS[check.mode] for i, check in checks if not user_code.is_code(check.mode)}
    if isinstance(dataset, RetrievalDataset):
        yield from _find_retrieval_mistakes(case, dataset, modes)
        return
    if case.pool or (case.reference and case.reference.pool):
        route = ("pool",) if case.pool else ("reference", "pool")
        yield Mistake(route, f"{subject} needs the logits for each token, so there is nothing to `pool`", at_key=True)
    for i in (i for i, mode in modes.items() if mode is COMPARATORS["perplexity"]):
        yield Mistake(("compare", i), "`perplexity` is for the tokens of a `corpus`; judge choices by `accuracy`")


def _find_retrieval_mistakes(case: Case, dataset: RetrievalDataset, modes: dict[int, type[Mode]]) -> Iterator[Mistake]:
    if dataset.index == "reference" and case.reference is None:
        yield Mistake(("dataset", "index"), "`index: reference` needs a `reference`, to embed the documents")
    if case.actual is not None:
        yield Mistake(("actual",), "`format: retrieval` needs a `model`, to embed the texts", at_key=True)
    if case.labels is not None:
        yield Mistake(("labels",), "`format: retrieval` takes its labels from `qrels`", at_key=True)
    for i, mode in modes.items():
        if mode.needs_reruns or (mode.accepts_labels and not mode.judges_order):
            yield Mistake(("compare", i), "this mode can't judge a search; use `ndcg`, `mrr` or `recall`")
    only_times = case.benchmark and case.compare is None and not (case.reference or case.expected)
    if not (only_times or any(mode.judges_order for mode in modes.values())):
        route = ("compare",) if case.compare else ("dataset",)
        why = "nothing would judge which documents are found"
        yield Mistake(route, f"{why}; name `ndcg`, `mrr` or `recall` in `compare`", at_key=True)
