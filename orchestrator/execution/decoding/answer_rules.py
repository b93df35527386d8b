"""An encoder-decoder's configs say which tokens its answers follow, which end them, and which are never chosen."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice, doubt
from orchestrator.common.wording import shorten, to_flow_yaml
from orchestrator.datasets.text.tokenizer_files import load_vocabulary, locate_tokenizer
from orchestrator.datasets.text.vocabulary import Vocabulary
from orchestrator.execution.decoding.stated_tokens import find_stated_ids
from orchestrator.execution.job import Job
from orchestrator.execution.on_host.decoder_steps import Barred
from orchestrator.execution.sides.export_settings import read_configs
from orchestrator.tensors.from_specs import Opener

_FIRST, _FORCED, _SECOND = "decoder_start_token_id", "forced_decoder_ids", "forced_bos_token_id"
_OF_THE_START = _FIRST, _FORCED, _SECOND, "task", "no_timestamps_token_id"
_NEVER, _NOT_FIRST, _BAD_WORDS = _OF_BARRING = "suppress_tokens", "begin_suppress_tokens", "bad_words_ids"
_END = "eos_token_id"
_MOST_FORCED = 1000
OPEN = "TOKEN"  # In a proposal, it stands where nothing hints at a token.


class AnswerRules:
    """Both sides keep the same ones: those beside the tokenizer, or else the model's, or else the reference's."""

    def __init__(self, job: Job, vocabulary: Vocabulary | None) -> None:
        """`vocabulary` is the dataset's, if it has a tokenizer."""
        assert job.plan.generate
        self._spec = job.plan.generate
        processor = getattr(job.plan.dataset, "processor", None)
        of_the_data = [vocabulary.checkpoint.location] if vocabulary else [processor] if processor else []
        homes = {"tokenizer": of_the_data, **job.homes}
        self._configs = {owner: read_configs(job, places) for owner, places in homes.items()}
        self._settings = ChainMap(*self._configs.values())
        opener = Opener(job.fetch, fetch_if_there=job.fetch_if_there)
        files = filter(None, (locate_tokenizer(place, opener) for places in homes.values() for place in places))
        self.vocabulary = vocabulary or next((load_vocabulary(file, opener) for file in files), None)

    def find_start(self) -> list[int]:
        if self._spec.start:
            return find_stated_ids(self._spec.start, self.vocabulary, "start")
        start = self._read_start(self._settings)
        if None not in start:
            return [token for token in start if token is not None]
        why = "no generation_config.json or config.json beside the tokenizer or the model says how an answer starts"
        if start[0] is not None:
            why = f"the configs leave token {start.index(None) + 1} of an answer's start open, such as its language"
        raise DataError(f"{why}; state it under `generate`, as in `start: {to_flow_yaml(self.propose_start())}`")

    def propose_start(self) -> list[int | str]:
        """Return the start with a likely token wherever it is open, or nothing if it isn't."""
        start, languages = self._read_start(self._settings), self._settings.get("lang_to_id") or {}
        if None not in start:
            return []
        if languages:
            start[1] = start[1] or languages.get(f"<|{self._settings.get('language')}|>") or languages.get("<|en|>")
        return [OPEN if token is None else self._spell(token) for token in start]

    def _spell(self, token: int) -> int | str:
        return (self.vocabulary.tokenizer.id_to_token(token) if self.vocabulary else None) or token

    @staticmethod
    def _read_start(settings: Mapping[str, Any]) -> list[int | None]:
        """Return None for each token that is left open."""
        pairs = settings.get(_FORCED) or []
        if not (isinstance(pairs, list) and all(map(_is_a_forced_pair, pairs))):
            raise DataError(f"`{_FORCED}` in the configs must hold pairs of a place and an id; or state `start`")
        forced = {0: next(iter(_read_ids(settings, _FIRST)), None)}
        forced |= dict(enumerate(_read_ids(settings, _SECOND), 1)) | dict(pairs)
        if settings.get("lang_to_id"):  # Whisper's own loop detects the language, or takes `language` and `task`.
            forced[1] = None if "language" in settings else forced.get(1)
            task = settings.get("task") or (None if forced.get(2) else "transcribe")
            forced[2] = (settings.get("task_to_id") or {}).get(task, forced.get(2))
        start = [forced.get(place) for place in range(max(forced) + 1)]
        no_times = [] if settings.get("return_timestamps") else _read_ids(settings, "no_timestamps_token_id")
        return start + [token for token in no_times if token not in start]

    @property
    def end_ids(self) -> frozenset[int]:
        return (self.vocabulary.end_ids if self.vocabulary else None) or frozenset(_read_ids(self._settings, _END))

    @property
    def barred(self) -> Barred:
        words = self._settings.get(_BAD_WORDS) or []  # Marian bars its pad token so.
        lone = [word[0] for word in words if isinstance(word, list) and len(word) == 1]
        never = [*_read_ids(self._settings, _NEVER), *_read_ids({_BAD_WORDS: lone}, _BAD_WORDS)]
        return Barred(never, _read_ids(self._settings, _NOT_FIRST))

    def doubt_own_configs(self, role: str) -> Iterator[Notice]:
        """A side obeys its own configs where it is deployed, so no answer here shows that those are wrong."""
        keys = [*_OF_BARRING, *(() if self._spec.start else _OF_THE_START), *[_END] * (self._spec.stop is None)]
        own = self._configs.get(role, {})
        # Configs that say how an answer starts are meant for generating, so what they leave out counts too.
        for key in (key for key in keys if key in self._settings and (key in own or _FIRST in own)):
            if _sort(own.get(key, [])) == _sort(self._settings[key]):
                continue
            owner = next(name for name, settings in self._configs.items() if key in settings)
            stated, used = (shorten(str(each.get(key, "nothing")), 60) for each in (own, self._settings))
            what = f"for `{key}`, its own configs have {stated}, and those of the {owner} have {used}"
            yield doubt(
                f"{what}, so it may answer otherwise where it is deployed; mend one of them", Code.OWN_TOKENIZER
            )


def _is_a_forced_pair(pair: Any) -> bool:
    is_a_pair = isinstance(pair, list) and len(pair) == 2 and pair[0] in range(_MOST_FORCED) and type(pair[0]) is int
    return is_a_pair and (pair[1] is None or (type(pair[1]) is int and 0 <= pair[1] < 2**31))


def _read_ids(settings: Mapping[str, Any], key: str) -> list[int]:
    ids = stated if isinstance(stated := settings.get(key, []), list) else [stated]
    if any(type(each) is not int or each >= 2**31 for each in ids):
        raise DataError(f"`{key}` in the configs must be token ids, and is {shorten(str(stated), 60)}")
    return [each for each in ids if each >= 0]


def _sort(value: Any) -> list[str]:
    return sorted(set(map(str, value if isinstance(value, list) else [value])))
