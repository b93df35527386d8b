"""An encoder-decoder's configs say which tokens its answers follow, which end them, and which are never chosen."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.common.errors import DataError
from orchestrator.common.wording import shorten, to_flow_yaml
from orchestrator.datasets.tokens.tokenizer_files import load_vocabulary, locate_tokenizer
from orchestrator.datasets.tokens.vocabulary import Vocabulary
from orchestrator.execution.decoding.stated_tokens import find_stated_ids
from orchestrator.execution.job import Job
from orchestrator.execution.on_host.decoder_steps import Barred
from orchestrator.execution.sides.export_settings import read_first_found
from orchestrator.runtimes.decoding.configs import CONFIG
from orchestrator.tensors.from_specs import Opener

FIRST, END, _FORCED, _BAD_WORDS = "decoder_start_token_id", "eos_token_id", "forced_decoder_ids", "bad_words_ids"
_MOST_FORCED = 1000
OPEN = "TOKEN"  # In a proposal, it stands where nothing hints at a token.
Settings = Mapping[str, Any]


class AnswerRules:
    """Both sides keep the same ones: those beside the tokenizer, or else the model's, or else the reference's."""

    def __init__(self, job: Job, vocabulary: Vocabulary | None) -> None:
        """`vocabulary` is the dataset's, if it has a tokenizer."""
        assert job.plan.generate
        self._spec = job.plan.generate
        processor = getattr(job.plan.dataset, "processor", None)
        of_the_data = [vocabulary.checkpoint.location] if vocabulary else [processor] if processor else []
        homes = {"dataset": of_the_data, **job.homes}
        self.configs = {owner: _read_configs(job, places) for owner, places in homes.items()}
        self.settings = ChainMap(*self.configs.values())
        opener = Opener(job.fetch, fetch_if_there=job.fetch_if_there)
        files = filter(None, (locate_tokenizer(place, opener) for places in homes.values() for place in places))
        self.vocabulary = vocabulary or next((load_vocabulary(file, opener) for file in files), None)
        self.barred = read_barred(self.settings)

    def find_start(self) -> list[int]:
        if self._spec.start:
            return find_stated_ids(self._spec.start, self.vocabulary, "start")
        start = read_start(self.settings)
        if None not in start:
            return [token for token in start if token is not None]
        why = "no generation_config.json or config.json beside the tokenizer or the model says how an answer starts"
        if start[0] is not None:
            why = f"the configs leave token {start.index(None) + 1} of an answer's start open, such as its language"
        raise DataError(f"{why}; state it under `generate`, as in `start: {to_flow_yaml(self.propose_start())}`")

    def propose_start(self) -> list[int | str]:
        """Return the start with a likely token wherever it is open, or nothing if it isn't."""
        start, languages = read_start(self.settings), _read_table(self.settings, "lang_to_id")
        if None not in start:
            return []
        if languages:
            start[1] = start[1] or languages.get(f"<|{self.settings.get('language')}|>") or languages.get("<|en|>")
        return [OPEN if token is None else self._spell(token) for token in start]

    def _spell(self, token: int) -> int | str:
        return (self.vocabulary.tokenizer.id_to_token(token) if self.vocabulary else None) or token

    @property
    def end_ids(self) -> frozenset[int]:
        return (self.vocabulary.end_ids if self.vocabulary else None) or frozenset(read_ids(self.settings, END))


def _read_configs(job: Job, homes: Sequence[str]) -> dict[str, Any]:
    """Beside a file for generating, transformers ignores the rules in config.json. Only its ids still count."""
    own, general = (read_first_found(job, homes, name) for name in ("generation_config.json", CONFIG))
    general = {key: general.get(key) for key in (FIRST, END, _FORCED)} if own else general
    return {key: value for file in (general, own) for key, value in file.items() if value is not None}


def read_start(settings: Settings) -> list[int | None]:
    """Return None for each token that is left open."""
    pairs = settings.get(_FORCED) or []
    if not (isinstance(pairs, list) and all(map(_is_a_forced_pair, pairs))):
        raise DataError(f"`{_FORCED}` in the configs must hold pairs of a place and an id; or state `start`")
    forced = {0: next(iter(read_ids(settings, FIRST)), None)}
    forced |= dict(enumerate(read_ids(settings, "forced_bos_token_id"), 1)) | dict(pairs)
    if settings.get("lang_to_id"):  # Whisper's own loop detects the language, or takes `language` and `task`.
        forced[1] = None if "language" in settings else forced.get(1)
        task = settings.get("task") or (None if forced.get(2) else "transcribe")
        forced[2] = _read_table(settings, "task_to_id").get(str(task), forced.get(2))
    start = [forced.get(place) for place in range(max(forced) + 1)]
    no_times = [] if settings.get("return_timestamps") else read_ids(settings, "no_timestamps_token_id")
    return start + [token for token in no_times if token not in start]


def read_barred(settings: Settings) -> Barred:
    words = settings.get(_BAD_WORDS, [])  # Marian bars its pad token so.
    if not (isinstance(words, list) and all(isinstance(word, list) for word in words)):
        raise DataError(f"`{_BAD_WORDS}` in the configs must be lists of token ids, and is {shorten(str(words), 60)}")
    lone = read_ids({_BAD_WORDS: [word[0] for word in words if len(word) == 1]}, _BAD_WORDS)
    always = {*read_ids(settings, "suppress_tokens"), *lone}
    return Barred(sorted(always), sorted(set(read_ids(settings, "begin_suppress_tokens")) - always))


def read_barred_phrases(settings: Settings) -> list[str]:
    """Return those of several tokens, which aren't applied. `read_barred` has refused any other form."""
    return sorted(str(word) for word in settings.get(_BAD_WORDS, []) if len(word) > 1)


def _is_a_forced_pair(pair: Any) -> bool:
    is_a_pair = isinstance(pair, list) and len(pair) == 2 and pair[0] in range(_MOST_FORCED) and type(pair[0]) is int
    return is_a_pair and (pair[1] is None or (type(pair[1]) is int and 0 <= pair[1] < 2**31))


def read_ids(settings: Settings, key: str) -> list[int]:
    ids = stated if isinstance(stated := settings.get(key, []), list) else [stated]
    if any(type(each) is not int or each >= 2**31 for each in ids):
        raise DataError(f"`{key}` in the configs must be token ids, and is {shorten(str(stated), 60)}")
    return [each for each in ids if each >= 0]


def _read_table(settings: Settings, key: str) -> dict[str, int]:
    table = settings.get(key)
    return {name: x for name, x in table.items() if type(x) is int and x >= 0} if isinstance(table, dict) else {}
