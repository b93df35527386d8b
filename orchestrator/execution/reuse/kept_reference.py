"""A reference answers from the tapes of earlier cases for as long as it can, and is loaded only when they run out."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from orchestrator import user_code
from orchestrator.common.errors import DataError, TapeEndedError
from orchestrator.common.notices import note
from orchestrator.execution.hosting.host import Host
from orchestrator.execution.job import Job, Role
from orchestrator.execution.reuse import tape
from orchestrator.execution.reuse.meddling import list_meddlers, share_data
from orchestrator.execution.reuse.stand_ins import WHOLE, Outline, describe
from orchestrator.execution.reuse.stocktaking import find_arguments, look_at_environment
from orchestrator.execution.sides import export_settings, loaded_models
from orchestrator.execution.sides.loaded import Loaded
from orchestrator.plan.dependencies import explain_unseen_reads
from orchestrator.plan.encoding import list_paths
from orchestrator.plan.plans import Plan, SidePlan
from orchestrator.receipts.reads import Read, list_reads
from orchestrator.receipts.shelf import Question, Shelves
from orchestrator.receipts.watch import Watch
from orchestrator.runtimes.base import Runtime
from orchestrator.runtimes.decoding.decoder import Decoder
from orchestrator.tensors.plain.signature import copy_value
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.scope import Account

_SHAPE_ITS_CALLS = "reference", "inputs", "dataset", "preprocess", "generate", "files"
_OUTLINE, _CODE = "outline", "code"
_NOT_KEPT = "the reference's outputs aren't kept"
_TAPES_KEPT = 4
_MOST_BYTES_TO_CATCH_UP = 2**26


def may_keep_reference(plan: Plan) -> bool:
    """A sweep has too many calls. A reference that is the model once more is loaded anyway, and has its weights."""
    reference, model = plan.reference, plan.model
    if reference is None or plan.sweep or explain_unseen_reads(reference):
        return False
    return not (model and (model.model, model.runtime) == (reference.model, reference.runtime))


class KeptReference(Host):
    keeps_models = False

    def __init__(self, job: Job, watch: Watch, closing: contextlib.ExitStack) -> None:
        super().__init__()
        assert job.plan.reference is not None
        self._job, self._watch, self._closing, self._plan = job, watch, closing, job.plan.reference
        self._file = str(user_code.get_file(self._plan.code)) if self._plan.code else None
        named = (
            path for field, text in job.task.plan.items() if field != "reference" for path in list_paths(field, text)
        )
        self._other_files = [path for path in named if path.endswith(".py")]
        self._shelves = Shelves(watch.variables, dict(watch.stocktaker.libraries))
        self._players: list[tape.Player] = []
        self._recorder: tape.Recorder | None = None
        self._last_name, self._reads = "", set[Read]()
        self._stand_in: Loaded | None = None
        self._real: Loaded | None = None
        self._held: dict[str, Any] = {}  # These are the real runtimes and decoders.
        self._served: list[tuple[str, str, str, tuple[Any, ...]]] = []  # The real one would have to catch up on these.
        self._served_bytes = 0

    def load(self, job: Job, side: SidePlan, role: Role, *, other: Loaded | None = None, keep: bool = True) -> Loaded:
        """Do as `loaded_models.load` does, but return a stand-in."""
        self._other = other
        job.enter("looking for the reference's kept outputs", "load")
        with self._watch.looking_away():
            self._meddlers = list_meddlers(self._file, self._other_files)
        keys = {field: json.loads(text) for field, text in job.task.plan.items() if field in _SHAPE_ITS_CALLS}
        terms = [keys, job.task.commits, sorted(self._meddlers.values())]
        self._question = Question("references", job.task.folder, terms, _TAPES_KEPT)
        outline = self._find_tapes() if job.task.plays_tapes else None
        self._stand_in = (outline or self._load_real()).stand_in(self._ask, self)
        loaded_models.note_as_loaded(job, side, role, self._stand_in)
        return self._stand_in

    def _find_tapes(self) -> Outline | None:
        outline = None
        with self._watch.looking_away():
            for found in self._shelves.find(self._question):
                with contextlib.suppress(Exception):  # It has gone or changed since it was found.
                    player = tape.Player(found)
                    self._closing.enter_context(player.archive)
                    if (played := player.play(_OUTLINE)) and (code := player.play(_CODE)):
                        self._watch.add(list_reads(found.inventory, found.move))
                        self._players.append(player)
                        outline, (self._account, self._imports) = played[0], code[0]
        return outline

    def _load_real(self) -> Outline:
        job = self._job
        with self._watch.collecting() as reads, job.resuming():
            look_at_environment(self._plan, self._watch)
            real = loaded_models.load(job, self._plan, "reference", other=self._other)
            export_settings.complete_signature(job, real)
        self._reads |= reads
        self._real, self._held = real, {WHOLE: real.runtime, **real.runtimes}
        for runtime in real.runtimes.values():  # The warnings of its calls don't go on to the next case.
            self._closing.callback(runtime.warnings.__delitem__, slice(len(runtime.warnings), None))
        outline = Outline.of(real)
        with self._recording():
            self._recorder = tape.Recorder(self._closing.enter_context(self._drafting()))
            self._recorder.record(_OUTLINE, outline)
        return outline

    @contextlib.contextmanager
    def _drafting(self) -> Iterator[Any]:
        with contextlib.ExitStack() as drafting:
            try:
                yield drafting.enter_context(self._shelves.drafting(self._question))
            finally:
                with self._recording():
                    drafting.close()

    @contextlib.contextmanager
    def _recording(self) -> Iterator[None]:
        """Whatever keeps outputs from being stored, such as a full disk, costs only the tape."""
        try:
            with self._watch.looking_away():
                yield
        except (OSError, DataError) as error:
            self._recorder, why = None, getattr(error, "strerror", None) or error
            self._job.findings.notice(note(f"{_NOT_KEPT}: {why}"))

    def _ask(self, target: str, method: str, args: tuple[Any, ...]) -> Any:
        name, size = tape.name_call(self._last_name, target, method, args)
        self._last_name = name
        played = None if self._real else self._play(name)
        if played is None and self._real is None and method == "rest":  # It isn't loaded only for that.
            played = ((None, {}),)
        if played:
            self._served_bytes += size
            if self._served_bytes <= _MOST_BYTES_TO_CATCH_UP:
                self._served.append((name, target, method, tuple(map(copy_value, args))))
            value, warnings = played[0]
        else:
            if self._real is None:
                self._catch_up()
            value, warnings = self._call_real(name, target, method, args)
        assert self._stand_in is not None
        for part, runtime in self._stand_in.runtimes.items():
            runtime.warnings += [each for each in warnings.get(part, ()) if each not in runtime.warnings]
        return value

    def _play(self, name: str) -> tuple[Any] | None:
        while self._players and (played := self._players[0].play(name)) is None:
            del self._players[0]  # Its later calls follow another one.
        return played if self._players else None

    def _catch_up(self) -> None:
        if self._served_bytes > _MOST_BYTES_TO_CATCH_UP:
            raise TapeEndedError
        self._load_real()
        while self._served:
            self._call_real(*self._served.pop(0))

    def _call_real(self, name: str, target: str, method: str, args: tuple[Any, ...]) -> tuple[Any, dict[str, Any]]:
        assert self._real is not None
        recorder, self._recorder = self._recorder, None  # A tape can't hold an exception.
        with self._watch.collecting() as reads:
            value = getattr(self._held[target], method)(*args)
        self._reads |= reads
        if isinstance(value, Runtime | Decoder):
            self._held[name], value = value, (name, describe(value))
        answer = value, {part: list(x.warnings) for part, x in self._real.runtimes.items() if x.warnings}
        self._recorder = recorder
        if recorder:
            with self._recording():
                recorder.record(name, answer)
        return answer

    def read_imports(self, code: str) -> Account:
        account: Account = self._real.host.read_imports(code) if self._real else self._account
        return account

    def finish(self) -> None:
        """Call it once the case has come to its end, and its sides are closed."""
        if self._real is None:
            self._job.reads.imports_elsewhere |= self._imports
            self._job.findings.notice(note("the reference didn't run: its outputs were kept from an earlier case"))
            with self._watch.looking_away():
                for player in self._players[:1]:
                    player.found.mark_as_used()
        elif recorder := self._recorder:
            account = self.read_imports(self._plan.code) if self._plan.code else None
            if why := self._explain_not_keeping(account):
                self._job.findings.notice(note(f"{_NOT_KEPT}: {why}"))
            else:
                self._shelve(recorder, account)

    def _explain_not_keeping(self, account: Account | None) -> str | None:
        with self._watch.looking_away():
            if account and account.doubts:
                return "what it imports depends on the cases before it"
            if self._file and share_data(self._file, self._other_files):
                return "it shares tensors with the case's other code, which may have been drawn at random"
            if list_meddlers(self._file, self._other_files) != self._meddlers:
                return "a hook's imports may have changed what it answers"
        return None

    def _shelve(self, recorder: tape.Recorder, account: Account | None) -> None:
        own = (str(user_code.get_file(x)) for x in map(str, (self._plan.model, self._plan.runtime)))
        with self._recording():
            imports = IMPORTER.find_code_of(own)
            recorder.record(_CODE, (account, imports))
        code = [*self._meddlers, *(file for each in imports.values() for file in each.files)]
        inventory = self._watch.take_inventory(self._reads, code, find_arguments(self._job, self._plan).values())
        if self._recorder and not inventory.blind_spot:
            recorder.draft.inventory, recorder.draft.variant = inventory, self._last_name
