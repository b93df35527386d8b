"""Every runtime that reaches a server derives from `ServedRuntime`. Loading it is greeting the server."""

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.common.dtypes import Values
from orchestrator.common.errors import CaseError, UnavailableError, UsageError
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import to_one_line
from orchestrator.model_files.checkpoint import READ_BESIDE_A_FILE, TOKENIZER_FILE
from orchestrator.runtimes.base import Request, Runtime
from orchestrator.runtimes.command.runtime import get_words, list_named_files, require_program
from orchestrator.runtimes.registry import RUNTIMES, choose_default_runtime
from orchestrator.servers.options import MODEL, ServerOptions
from orchestrator.servers.queries import Query, RequestError, SilenceError
from orchestrator.specs.models import LocalModel, ModelReference

if TYPE_CHECKING:
    from orchestrator.servers.link import Received

_UNMEASURABLE = {
    "shapes": "a server is timed on the case's own samples, so it takes no `shapes`; vary the data in a `matrix`",
    "counters": "a server shows no layers, so it takes no `counters`",
    "max_growth": "`max_growth` would measure our own memory, and not the server's",
}


class ServedRuntime(Runtime):
    is_served = follows_links = times_overhead = True
    needs_model = knows_devices = may_reuse_outputs = False

    def __init__(self, request: Request) -> None:
        from orchestrator.servers.link import Link  # httpx would slow the start of every command.

        super().__init__(request)
        self.options, self.link = request.options, Link(request.options)
        self.facts: dict[str, str] = {}  # They say in the record who answered.
        try:
            self._greet()
        except RequestError as error:
            self.link.close()
            if isinstance(error, SilenceError) and not self.options.start:
                raise UnavailableError(f"{error}; start the server, or see `url`") from None
            raise CaseError("load", str(error)) from None
        if request.device == "cpu":  # That is only the default.
            self.device = "server"
        else:
            self.warnings.append(Notice(f"no server says whether it runs on {request.device}", Code.UNVERIFIED_DEVICE))

    @abstractmethod
    def _greet(self) -> None:
        """Ask the server what it is and what it serves."""

    @classmethod
    @abstractmethod
    def build_ready_query(cls, options: Any) -> Query:
        """Return the query to which a server that is starting answers 200 once it is ready."""

    @abstractmethod
    def encode(self, inputs: Values) -> Query: ...

    @abstractmethod
    def _decode(self, query: Query, reply: "Received") -> Values: ...

    def decode(self, query: Query, reply: "Received") -> Values:
        try:
            return self._decode(query, reply)
        except RequestError as error:
            raise self.link.name_error(query, error) from None

    def infer(self, inputs: Values) -> Values:
        query = self.encode(inputs)
        return self.decode(query, self.link.fetch(query))

    def rest(self) -> None:
        self.link.close()

    def _note_facts(self, **facts: object) -> None:
        self.facts |= {name: to_one_line(str(fact)) for name, fact in facts.items() if fact}

    @classmethod
    def require_startable(cls, options: ServerOptions, folder: Path) -> None:
        if options.start:
            require_program(options.start[0], folder, "start")

    @classmethod
    def would_run(cls, model: ModelReference, options: dict[str, Any], own_options: dict[str, Any] | None) -> bool:
        return False

    @classmethod
    def list_weight_files(cls, model: Path) -> list[Path]:
        try:
            return RUNTIMES[choose_default_runtime(LocalModel(str(model)))].list_weight_files(model)
        except UsageError:
            return []

    @classmethod
    def fetch_repository(cls, fetch: Callable[[str], Path | None]) -> Path:
        """A server needs the checkpoint's tokenizer too."""
        for name in (TOKENIZER_FILE, *READ_BESIDE_A_FILE):
            fetch(name)
        return RUNTIMES["transformers"].fetch_repository(fetch)

    @classmethod
    def list_program_files(cls, options: dict[str, Any], folder: Path) -> list[Path]:
        return list_named_files(get_words(options, "start"), folder)

    @classmethod
    def explain_ignored_keys(cls, options: dict[str, Any]) -> dict[str, str]:
        reasons = {"threads": "`threads` has no effect on a server", "device": "`device` has no effect on a server"}
        if not any(MODEL in word for word in get_words(options, "start")):
            reasons["model"] = f"`model` has no effect: no `start` holds {MODEL}, and `name` picks a served model"
        return reasons

    @classmethod
    def explain_unmeasurable(cls, options: dict[str, Any]) -> dict[str, str]:
        return _UNMEASURABLE
