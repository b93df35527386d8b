"""Search, check the result on the whole case and on unseen samples, and search again with more to spare if it fails."""

from pathlib import Path
from typing import NamedTuple

from orchestrator.analysis.mend import summary
from orchestrator.analysis.mend.budget import Budget, StoppedError
from orchestrator.analysis.mend.costs import Costs
from orchestrator.analysis.mend.graph_pairs import GraphPairs, Saved
from orchestrator.analysis.mend.judging import Judge, WholeVerdict
from orchestrator.analysis.mend.latency import measure_latency
from orchestrator.analysis.mend.ranking import Ranking
from orchestrator.analysis.mend.samples import FEWEST_UNSEEN
from orchestrator.analysis.mend.search import Kept, Search
from orchestrator.analysis.mend.survey import open_survey
from orchestrator.common.errors import CaseError, DataError
from orchestrator.common.wording import plural
from orchestrator.execution.case_run import CaseRun
from orchestrator.records.analyses import Mended
from orchestrator.records.results import LATENCY, CaseResult, select_failed
from orchestrator.specs.models import name_local_files

# A search that aims at the gate itself fits its own samples, and fails on others.
_AIM, _ROUNDS = 0.5, 5
_FAR_OFF = 4  # Unseen samples that use so many allowances show a harm that the ranking lacks.
_NEXT_TO_NOTHING, _NOT_MUCH = 0.03, 0.5  # These are shares of what quantising saved.


class _Checked(NamedTuple):
    kept: Kept
    folder: Path
    saved: Saved
    verdict: WholeVerdict

    @property
    def is_confirmed(self) -> bool:
        return self.verdict.on_unseen is not None and self.verdict.on_unseen.share <= 1


class Cure:
    """It fills in a record. If that says `mended`, the model lies in the folder `target`."""

    def __init__(self, run: CaseRun, judge: Judge, budget: Budget, before: CaseResult, found: Mended) -> None:
        self._run, self._judge, self._budget, self._found = run, judge, budget, found
        self._failing = [check.output or "" for check in select_failed(before.checks)]
        graphs = self._graphs = GraphPairs(run.sides[0].loaded, run.sides[1].loaded)
        self._regions = graphs.regions
        if not self._regions:
            raise DataError("the model computes every tensor as its reference does, so nothing can go back to float")
        self._survey = open_survey(run, self._failing, judge.worst.kept, judge.split.searched)
        self._costs = Costs(self._regions, self._survey.sources)
        self._ranking = Ranking(self._regions, graphs.varying, self._costs)
        self._search = Search(graphs, judge, self._ranking, self._costs, budget)
        self._aim, self._checked = _AIM, dict[Kept, _Checked]()

    def run(self, target: Path) -> None:
        best = None
        try:
            self._survey.measure(self._ranking, self._budget)
            self._search_in_rounds()
        except StoppedError as error:
            self._found.notes.append(f"{error}, so this is the best so far.")
            best = self._search.find_best(self._aim) or self._search.find_best(1)
            if best and best not in self._checked and self._budget.left >= 0 and self._saves_something(best):
                self._check(best)
            best = best or self._search.find_closest() or None
        passing = [each for each in self._checked.values() if each.verdict.result.status == "passed"]
        if chosen := min(passing, key=lambda x: (not x.is_confirmed, self._costs.weigh(x.kept)), default=None):
            self._deliver(chosen, target)
        elif self._checked:
            best, last = list(self._checked.items())[-1]
            self._found.notes.append(f"With the best units found, the case still fails: {last.verdict.result.message}")
        if errors := self._search.errors:
            self._found.notes.append(f"{plural(len(errors), 'candidate')} couldn't be run. The first gave: {errors[0]}")
        kept = chosen.kept if chosen else best
        summary.describe_units(self._found, kept, self._regions, self._ranking, self._costs)
        summary.describe_exclusions(self._found, self._graphs.list_exclusions(kept or ()))
        summary.describe_steps(self._found, self._search, self._aim, kept)
        self._found.searched_samples = self._judge.split.searched_samples
        self._found.unseen_samples = self._judge.split.unseen_samples

    def _search_in_rounds(self) -> None:
        for _ in range(_ROUNDS):
            kept = self._search.minimise(self._aim)
            if self._aim == _AIM and not (kept is not None and self._saves_something(kept)):
                self._aim, kept = 1, self._search.minimise(1)
            if self._search.errors and (kept is None or not self._saves_something(kept)):
                raise CaseError("run", f"the graphs that were made from the two can't be run: {self._search.errors[0]}")
            if kept is None or not self._saves_something(kept):
                self._found.notes.append(self._explain_failure(kept))
                return
            checked = self._checked.get(kept) or self._check(kept)
            result, on_unseen, worst = checked.verdict
            if result.status == "passed" and (on_unseen is None or checked.is_confirmed):
                return
            if result.status != "passed" and all(x.mode == LATENCY for x in select_failed(result.checks)):
                return  # More in float would be no faster.
            is_far_off = on_unseen is None or on_unseen.share > _FAR_OFF
            if not (worst and is_far_off):
                used = self._search.attempt(kept).use.share
                self._aim = _AIM * (used if 0 < used < self._aim else self._aim)
            if worst:
                self._judge.search_too(worst)
                self._search.forget()
            if worst and is_far_off:
                open_survey(self._run, self._failing, [worst], []).measure(self._ranking, self._budget)

    def _saves_something(self, kept: Kept) -> bool:
        return self._costs.measure_saving_left(kept) > _NEXT_TO_NOTHING

    def _explain_failure(self, kept: Kept | None) -> str:
        if kept is None:
            return (
                "The case fails with every unit back in float. Unless its own inputs or outputs are too narrow, "
                "as a float16 cache may be, precision isn't the cause: `orchestrator locate` compares the two runtimes."
            )
        return f"The case passes only with nearly every layer back in float. {self._explain_cost(kept)}"

    def _explain_cost(self, kept: Kept) -> str:
        if (products := max((len(self._regions[unit.whole].products) for unit in kept), default=0)) > 1:
            return (
                f"The two graphs share so few tensors' names that one unit has {products} products. Make the reference "
                "the very file that was quantised, and quantise it to Q/DQ rather than to QLinear operators."
            )
        return (
            "The harm is spread over the model, and no small set of units helps. "
            "Quantising more finely, such as per channel or with more bits, may do better."
        )

    def _check(self, kept: Kept) -> _Checked:
        self._budget.spend_last(f"checking {plural(len(kept), 'unit')} in float on the whole case")
        folder = self._budget.scratch / f"checked-{self._budget.spent}"
        saved = self._graphs.save_to_deliver(kept, folder)
        verdict = self._judge.examine_wholly(name_local_files(saved.graphs))
        return self._checked.setdefault(kept, _Checked(kept, folder, saved, verdict))

    def _deliver(self, chosen: _Checked, target: Path) -> None:
        found, model = self._found, self._run.sides[0]
        found.mended, found.confirmed = True, chosen.is_confirmed
        found.bytes.mended = sum(file.stat().st_size for file in chosen.saved.written)
        self._budget.say("timing the mended model")
        mended = model.plan.model_copy(update={"model": name_local_files(chosen.saved.graphs)})
        found.latency = measure_latency(self._run, mended, self._judge.split.searched[0])
        for entry in list(chosen.folder.iterdir()):
            entry.rename(target / entry.name)
        if chosen.verdict.on_unseen is None:
            found.notes.append(
                "There are too few samples to keep some back from the search, so nothing shows that the model holds on "
                f"others. Give the case a `dataset` of at least {2 * FEWEST_UNSEEN}."
            )
        elif not chosen.is_confirmed:
            found.notes.append("On the unseen samples alone it loses more than the gate allows. Try it on more data.")
        if (left := self._costs.measure_saving_left(chosen.kept)) < _NOT_MUCH:
            kept = f"The mended model keeps only {left:.0%} of what low precision saved."
            found.notes.append(f"{kept} {self._explain_cost(chosen.kept)}")
        if model.runtime.widens_float16 or getattr(model.runtime.request.options, "round_float16", None):
            found.notes.append("This CPU only imitates float16, so time the model on its own device.")
