"""Our decoding loop beside one written by hand for ONNX Runtime, on one session of the same model, taking turns."""

from pathlib import Path

import numpy as np
import tokenizers

from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.job import Job
from orchestrator.execution.stage_memory import StageMemory
from orchestrator.execution.task import Task
from orchestrator.plan.encoding import encode
from orchestrator.plan.keys import get_adapter
from orchestrator.plan.plans import SidePlan

from smol_lm import FP32, PROMPTS, checkpoint, quantised, result_of
from timing import alternately, print_table

TOKENS, ROUNDS = 32, 21


def by_hand(session, ids, mask):
    names = [each.name for each in session.get_inputs() if each.name.startswith("past")]
    _, heads, _, width = session.get_inputs()[-1].shape
    cache = [np.zeros((len(ids), heads, 0, width), np.float32)] * len(names)
    positions, chosen = (mask.cumsum(axis=1) - 1).clip(min=0), []
    for _ in range(TOKENS):
        inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
        logits, *cache = session.run(None, inputs | dict(zip(names, cache, strict=True)))
        ids, positions = logits[:, -1:].argmax(axis=2), positions[:, -1:] + 1
        mask = np.hstack([mask, np.ones_like(ids)])
        chosen.append(ids)
    return np.hstack(chosen)


def row(title, model, rows):
    prompts, generate = PROMPTS | {"batch": rows, "limit": rows}, {"max_new_tokens": TOKENS, "stop": []}
    file = result_of(model=model, dataset=prompts, generate=generate, compare="range")["used"]["model"]
    stated = {key: get_adapter(key).validate_python(x) for key, x in {"dataset": prompts, "generate": generate}.items()}
    plan = {key: encode(key, x) for key, x in (stated | {"model": SidePlan(model=file)}).items()}
    run = CaseRun(Job(Task("a", plan, str(Path.cwd())), StageMemory(-1)))
    batch = next(run.read_batches())
    tokenizer = tokenizers.Tokenizer.from_file(str(checkpoint() / "tokenizer.json"))
    tokenizer.enable_padding(direction="left")
    encoded = tokenizer.encode_batch([each["text"] for each in batch.samples.details], add_special_tokens=False)
    ids, mask = np.array([x.ids for x in encoded]), np.array([x.attention_mask for x in encoded])
    loops = {
        "ours": lambda: np.array(run.model.answer(batch).own["tokens"]),
        "by hand": lambda: by_hand(run.model.side.runtime._session, ids, mask),
    }
    assert np.array_equal(*(loop() for loop in loops.values()))
    ours, theirs = alternately(loops, ROUNDS).values()
    return title, rows, f"{1000 * ours:.0f}", f"{1000 * theirs:.0f}", f"{ours / theirs:.3f}"


if __name__ == "__main__":
    models = {"float32": FP32, "int8": quantised()}
    table = (row(title, model, rows) for title, model in models.items() for rows in (1, 4))
    print_table(("model", "prompts", "orchestrator, ms", "by hand, ms", "ratio"), table)
