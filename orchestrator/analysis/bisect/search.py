"""Carry out `bisect`, from a command's words to `bisect.json`."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.analysis.bisect.commits import Commits
from orchestrator.analysis.bisect.ends import try_ends
from orchestrator.analysis.bisect.lines import Line, Setting, Values
from orchestrator.analysis.bisect.symptoms import Judgement, Symptom
from orchestrator.analysis.bisect.trial import Trial
from orchestrator.common.errors import CaseError, UsageError
from orchestrator.common.masking import mask_record
from orchestrator.common.wording import as_glob, to_one_line, to_printable
from orchestrator.minimiser import narrow_down
from orchestrator.records.analyses import Bisected, Tried
from orchestrator.records.results import CaseResult
from orchestrator.reports import phrases
from orchestrator.session.folder import own_files
from orchestrator.session.folder.out_folder import write_whole, writing
from orchestrator.session.folder.stale_reports import name_default_folder
from orchestrator.session.provenance.checkout import GitError
from orchestrator.suite.finder import find_suite, guess_name

JSON = "bisect.json"
_VERDICTS: dict[bool | None, Literal["good", "bad", "skipped"]] = {True: "bad", False: "good", None: "skipped"}


@dataclass
class BisectOptions:
    suite: str
    glob: str
    assignments: Sequence[str] = ()
    good: str | None = None
    bad: str | None = None
    over: str | None = None
    build: str | None = None
    figure: str | None = None
    out: Path | None = None
    setup_timeout: float | None = None


def bisect(options: BisectOptions, tell: Callable[[str], None], on_step: Callable[[Tried], None]) -> Bisected:
    folder = options.out or name_default_folder(guess_name(find_suite(options.suite)))
    with writing(folder):
        own_files.require_no_strangers(folder, [JSON])
        own_files.remove_ours(folder, [JSON])
    with tempfile.TemporaryDirectory(prefix="orchestrator-bisect-") as scratch, contextlib.ExitStack() as trials:
        try:
            found = _Search(options, _open_line(options, Path(scratch).resolve()), trials, on_step).run(tell)
        except GitError as error:
            raise UsageError(str(error)) from None
    mask_record(found)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    write_whole(folder / JSON, [json.dumps({"version": 1, **found.model_dump(mode="json")}, indent=1), "\n"])
    return found


def _open_line(options: BisectOptions, scratch: Path) -> Line:
    start = Setting(options.suite, options.assignments, Path.cwd(), {})
    if options.over is not None and not (options.good or options.bad or options.build):
        return Values(options.over, start)
    if options.good and options.over is None:
        return Commits(options.good, options.bad or "HEAD", start, options.build, scratch, options.setup_timeout)
    raise UsageError("give either --good COMMIT, with --bad and --build if need be, or --over NAME=GOOD,…,BAD")


@dataclass
class _Search:
    _options: BisectOptions
    _line: Line
    _trials: contextlib.ExitStack
    _on_step: Callable[[Tried], None]

    def __post_init__(self) -> None:
        self._steps: list[Tried] = []

    def run(self, tell: Callable[[str], None]) -> Bisected:
        line = self._line
        tell(f"trying both ends, with {len(line.list_between([line.good], line.bad)):,} between them")
        symptom, at_bad = try_ends(line, self._options.figure, self._open_trial)
        tell(f"looking for {to_one_line(symptom.describe(), 400)}")
        goods, bad = narrow_down(line.good, line.bad, line.list_between, lambda x: self._try(symptom, x).is_bad)
        last_good = line.find_last_before(goods, bad)
        for point, was_bad in ((last_good, False), (bad, True)) if symptom.is_from_one_run else ():
            if (again := self._try(symptom, point)).is_bad is not was_bad:
                what = f"{line.describe(point)} was {_VERDICTS[was_bad]}, and in another run it isn't ({again.why})"
                raise CaseError("run", f"{what}\nThe case is flaky, so no {line.unit} is named; seed what it draws")
        unsure = line.list_between(goods, bad)
        return Bisected(
            case=at_bad.id,
            sought=to_printable(symptom.describe()),
            last_good=last_good,
            first_bad=None if unsure else bad,
            candidates=[*unsure, bad],
            skipped=[step.point for step in self._steps if step.verdict == "skipped"],
            runs=2 + len(self._steps),
            steps=self._steps,
            titles={point: to_printable(line.describe(point)) for point in (last_good, *unsure, bad)},
            next_steps={} if unsure else self._list_next_steps(bad, at_bad),
        )

    def _open_trial(self, point: str, to_stay: bool) -> Trial:
        trial = Trial(self._line, point, self._options.glob, self._options.setup_timeout, to_stay=to_stay)
        return self._trials.enter_context(contextlib.closing(trial))

    def _try(self, symptom: Symptom, point: str) -> Judgement:
        with contextlib.closing(self._open_trial(point, False)) as trial:
            is_bad, why = judgement = symptom.judge(trial)
        title = to_printable(self._line.describe(point))
        self._steps.append(Tried(point=point, title=title, verdict=_VERDICTS[is_bad], why=to_printable(why)))
        self._on_step(self._steps[-1])
        return judgement

    def _list_next_steps(self, point: str, at_bad: CaseResult) -> dict[str, str]:
        options = self._options
        words = [options.suite, *(x for each in options.assignments for x in ("--var", each)), "-k", as_glob(at_bad.id)]
        steps = {"rerun": "run"}
        if phrases.can_locate(at_bad):
            steps["which node"] = "locate"
        elif phrases.has_other_outputs(at_bad):
            steps["which node, once model and `reference` are both ONNX or PyTorch"] = "locate"
        commands = {why: self._line.format_command(point, ["orchestrator", x, *words]) for why, x in steps.items()}
        return {purpose: to_printable(command) for purpose, command in commands.items()}
