"""An encoder-decoder is deployed with the configs, the tokenizer and the processor beside it.

Both sides run with the same ones here, so no answer could show that those of one side are wrong.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator

from orchestrator.common.notices import Code, Notice, doubt
from orchestrator.common.wording import shorten
from orchestrator.datasets.text.tokenizer_files import load_vocabulary
from orchestrator.datasets.text.vocabulary import Vocabulary
from orchestrator.execution.decoding.answer_rules import (
    END,
    FIRST,
    AnswerRules,
    Settings,
    read_barred,
    read_ids,
    read_start,
)
from orchestrator.execution.job import Job
from orchestrator.execution.sides.export_settings import read_first_found
from orchestrator.model_files.checkpoint import TOKENIZER_FILE, Checkpoint
from orchestrator.tensors.from_specs import Opener

_PROCESSOR_FILE = "preprocessor_config.json"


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
    """Versions of transformers save other keys, and some in other forms, so only like is compared with like."""
    processor = getattr(job.plan.dataset, "processor", None)
    used = read_first_found(job, [processor], _PROCESSOR_FILE) if processor else {}
    for key, own in read_first_found(job, homes, _PROCESSOR_FILE).items() if used else ():
        if not isinstance(own, str) and type(own) is type(used.get(key)) and own != used[key]:
            values = f"{shorten(str(own), 40)}, and the dataset's {shorten(str(used[key]), 40)}"
            yield f"for `{key}`, the {role}'s own processor has {values}"
            return


def _compare_tokenizers(job: Job, homes: list[str], role: str, used: Vocabulary) -> Iterator[str]:
    """One of them may lack added tokens, such as Whisper's timestamps."""
    place = next((x for home in homes if (x := Checkpoint(home, job.fetch_if_there)).find(TOKENIZER_FILE)), None)
    if place is None or place.find(TOKENIZER_FILE) == used.checkpoint.find(TOKENIZER_FILE):
        return
    own = load_vocabulary(place.locate(TOKENIZER_FILE), Opener(job.fetch, fetch_if_there=job.fetch_if_there))
    for token in range(max(own.size, used.size)):
        ours, theirs = (each.tokenizer.id_to_token(token) for each in (own, used))
        if ours != theirs:
            yield f"token {token} is {ours!r} in the {role}'s own tokenizer, and {theirs!r} in the one in use"
            return
