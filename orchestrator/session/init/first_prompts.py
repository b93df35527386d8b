"""Choose a decoder's first prompts: chats or texts through its checkpoint's tokenizer, or else made-up token ids."""

from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.common.wording import to_flow_yaml
from orchestrator.execution.inspection.models import TokenFacts
from orchestrator.model_files.checkpoint import TOKENIZER_FILE
from orchestrator.plan.keys import get_adapter
from orchestrator.scheduler.pool import WorkerPool
from orchestrator.session.init.first_data import FirstData, list_checkpoints, try_dataset
from orchestrator.session.init.inspected_model import InspectedModel
from orchestrator.session.init.made_up_inputs import make_up_inputs, render_block

NEW_TOKENS = 8
_PROMPT_LENGTHS = 6, 3
_LIKELY_IDS = 16
QUESTIONS = ["Why does ice float on water, when most solids sink?", "Name a red fruit."]
OPENINGS = ["The last train had left, and so the two of them", "In the morning"]
OWN_TEXTS = (
    "  # Two prompts are a start. Your own find more: in place of `texts`, write `file: prompts.tsv, column: prompt`.\n"
)
_OWN_DATASET = """\
  # Made-up token ids are a start. Real prompts find more: in place of `inputs`,
  # dataset: {format: text, file: prompts.tsv, column: prompt, tokenizer: tokenizer.json, batch: 2}
"""


class FirstPrompts:
    def __init__(self, models: list[InspectedModel]) -> None:
        self._models = models
        self._facts: list[TokenFacts] = [each.tokens for each in models if each.tokens]
        names = {name for each in self._facts for name in each.other_inputs}
        self._others = [info for each in models for info in each.inputs if info.name in names]
        self._fixed_rows = next(filter(None, (each.fixed_rows for each in self._facts)), None)
        self.can_pad = all(each.takes_padding for each in self._facts) and not (self._others or self._fixed_rows)

    def offer(self, pool: WorkerPool) -> Iterator[FirstData]:
        """Yield the prompts that might suit the sides, the best first."""
        return (add_generate(data, tokens) for data, tokens in self.offer_data(pool))

    def offer_data(self, pool: WorkerPool, *, may_chat: bool = True) -> Iterator[tuple[FirstData, int]]:
        """Each comes with the length of answer that there is room for."""
        if not (self._others or self._fixed_rows):
            for location in list_checkpoints(self._models, TOKENIZER_FILE):
                stated = {"format": "text", "tokenizer": location, "batch": 2 if self.can_pad else 1}
                if may_chat:
                    yield from self._offer_texts(stated | {"chat": True, "texts": QUESTIONS}, "chat template", pool)
                yield from self._offer_texts(stated | {"texts": OPENINGS}, "tokenizer", pool)
        yield self._make_up_ids()

    def _offer_texts(self, stated: dict[str, Any], origin: str, pool: WorkerPool) -> Iterator[tuple[FirstData, int]]:
        if found := try_dataset(stated, pool):
            text = OWN_TEXTS + render_block("dataset", {key: (value, "") for key, value in stated.items()})
            yield FirstData(text, found.keys, [{}, {}], origin), NEW_TOKENS

    def _make_up_ids(self) -> tuple[FirstData, int]:
        context = min(each.context or 2**31 for each in self._facts)
        longest = min(max(_PROMPT_LENGTHS), max(context // 2, 1))
        vocabulary = min((each.vocabulary for each in self._facts if each.vocabulary), default=_LIKELY_IDS)
        rows = len(_PROMPT_LENGTHS) if self.can_pad else self._fixed_rows or 1
        tables = {"input_ids": [[(7 * i + 3 * row + 1) % vocabulary for i in range(longest)] for row in range(rows)]}
        if self.can_pad:
            tables["attention_mask"] = [[int(i >= longest - own) for i in range(longest)] for own in _PROMPT_LENGTHS]
        entries: dict[str, tuple[object, str]] = {name: (table, "") for name, table in tables.items()}
        entries |= {name: (each.spec, "a guess") for name, each in make_up_inputs(self._others).items()}
        specs = get_adapter("inputs").validate_python({name: value for name, (value, _) in entries.items()})
        data = FirstData(_OWN_DATASET + render_block("inputs", entries), {"inputs": specs}, [{}, {}])
        return data, min(NEW_TOKENS, context - longest)


def add_generate(data: FirstData, tokens: int, start: Sequence[int | str] = ()) -> FirstData:
    stated = {"max_new_tokens": tokens, "stop": [], **({"start": list(start)} if start else {})}
    text = "  # The configs leave open what an answer starts with, so `start` is a guess.\n" * bool(start)
    text += "  # Raise `max_new_tokens` to the length of real answers, since a cache may break only late.\n"
    text += f"  generate: {to_flow_yaml(stated)}  # no token ends an answer, so each one uses the cache\n"
    keys = data.keys | {"generate": get_adapter("generate").validate_python(stated)}
    return data._replace(text=data.text + text, keys=keys)
