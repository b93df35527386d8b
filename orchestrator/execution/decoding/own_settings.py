"""An encoder-decoder is deployed with the configs, the tokenizer and the processor beside it.

Both sides run with the same ones here, so no answer could show that those of one side are wrong.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator
from operator import methodcaller
from typing import Any

from orchestrator.common.notices import Code, Notice, doubt
from orchestrator.common.wording import shorten
from orchestrator.datasets.processors import fill_in_defaults, read_own_settings
from orchestrator.datasets.tokens.tokenizer_files import load_vocabulary
from orchestrator.datasets.tokens.vocabulary import Vocabulary
from orchestrator.execution.decoding.answer_rules import (
    END,
    FIRST,
    AnswerRules,
    Settings,
    read_barred,
    read_barred_phrases,
    read_ids,
    read_start,
)
from orchestrator.execution.job import Job
from orchestrator.model_files.checkpoint import TOKENIZER_FILE, Checkpoint
from orchestrator.specs.fields import as_list
from orchestrator.tensors.from_specs import Opener

_PROCESSOR_SECTIONS = "feature_extractor", "image_processor"
# These aren't applied here, and change the answers of transformers' own loop. Each has its default.
_UNAPPLIED = {
    **dict.fromkeys(("num_beams", "length_penalty", "repetition_penalty", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("min_length", "min_new_tokens", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("max_new_tokens", "forced_eos_token_id", "sequence_bias")),
    **{"max_length": 20, "do_sample": False},
}


def doubt_own_settings(job: Job, rules: AnswerRules, role: str) -> Iterator[Notice]:
    """Hold one side's own against those in use."""
    homes = job.homes.get(role, [])
    differences = [*_compare_rules(job, rules, role), *_compare_processors(job, homes, role)]
    if rules.vocabulary:
        differences += _compare_tokenizers(job, homes, role, rules.vocabulary)
    for text in differences:
        yield doubt(
            f"{text}, so it would answer otherwise where it is deployed; mend the wrong one", Code.OWN_TOKENIZER
        )


def _compare_rules(job: Job, rules: AnswerRules, role: str) -> Iterator[str]:
    assert job.plan.generate
    readers: dict[str, Callable[[Settings], object]] = {
        "tokens that are never chosen": lambda settings: read_barred(settings).always,
        "tokens that are never chosen first": lambda settings: read_barred(settings).at_first,
    }
    readers |= {f"setting `{key}`": methodcaller("get", key, usual) for key, usual in _UNAPPLIED.items()}
    readers["barred phrases"] = read_barred_phrases
    if not job.plan.generate.start:
        readers["start of an answer"] = read_start
    if job.plan.generate.stop is None:
        readers["tokens that end an answer"] = lambda settings: sorted(set(read_ids(settings, END)))
    # Configs that say how an answer starts are meant for generating, so what they leave out counts too.
    whole = {x: own if FIRST in own else ChainMap(own, rules.settings) for x, own in rules.configs.items() if own}
    for rule, read in readers.items() if role in whole else ():
        if (own := read(whole[role])) != (used := read(rules.settings)):
            owner = next((f"the {name}'s" for name, settings in whole.items() if read(settings) == used), "the others")
            stated = {f"the {role}'s": own, owner: used}
            first, second = (f"{name} give {shorten(str(value), 60)}" for name, value in stated.items())
            yield f"the configs disagree on the {rule}: {first}, and {second}"


def _compare_processors(job: Job, homes: list[str], role: str) -> Iterator[str]:
    """Versions of transformers save other keys and other names of classes, so they are compared as loaded."""
    processor = getattr(job.plan.dataset, "processor", None)
    used = _read_processor(job, [processor]) if processor else {}
    if not (used and (stated := _read_processor(job, homes))):
        return
    stated, used = fill_in_defaults(stated, used), fill_in_defaults(used, stated)
    for key, own in stated.items():
        if key in used and not key.endswith(("_type", "_class")) and not _are_alike(own, used[key]):
            values = f"{shorten(str(own), 40)}, and the dataset's {shorten(str(used[key]), 40)}"
            yield f"for `{key}`, the {role}'s own processor has {values}"
            return


def _read_processor(job: Job, homes: list[str]) -> Settings:
    places = (Checkpoint(home, job.fetch_if_there) for home in homes)
    return next(filter(None, (read_own_settings(x, section) for x in places for section in _PROCESSOR_SECTIONS)), {})


def _are_alike(own: Any, used: Any) -> bool:
    """Older versions save a size as one number, and newer ones as a map of its sides."""
    if isinstance(own, dict) != isinstance(used, dict):
        sides, size = (own, used) if isinstance(own, dict) else (used, own)
        return all(side in (None, *as_list(size)) for side in sides.values())
    return bool(own == used)


def _compare_tokenizers(job: Job, homes: list[str], role: str, used: Vocabulary) -> Iterator[str]:
    """One of them may lack added tokens, such as Whisper's timestamps."""
    place = next((x for home in homes if (x := Checkpoint(home, job.fetch_if_there)).find(TOKENIZER_FILE)), None)
    if place is None or place.find(TOKENIZER_FILE) == used.checkpoint.find(TOKENIZER_FILE):
        return
    own = load_vocabulary(place.locate(TOKENIZER_FILE), Opener(job.fetch, fetch_if_there=job.fetch_if_there))
    added_to_both = own.tokenizer.get_added_tokens_decoder().keys() & used.tokenizer.get_added_tokens_decoder().keys()
    for token in (*range(max(own.size, used.size)), *sorted(added_to_both)):
        ours, theirs = (each.tokenizer.id_to_token(token) for each in (own, used))
        if ours != theirs:
            yield f"token {token} is {ours!r} in the {role}'s own tokenizer, and {theirs!r} in the one in use"
            return
