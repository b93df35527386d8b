"""Our decoding loop beside one written by hand for ONNX Runtime, on the same sessions, taking turns.

Give `Whisper` or `SmolLM2` to time only that model.
"""

import functools
import json
import sys
from pathlib import Path

import numpy as np
import tokenizers
import yaml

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
WHISPER = yaml.safe_load((Path(__file__).parents[1] / "suites/whisper/suite.yaml").read_text())["vars"]
START = [50258, 50259, 50359, 50363]  # An English transcript with no timestamps follows these.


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


def open_run(model, dataset, generate):
    keys = {"model": model, "dataset": dataset, "generate": generate}
    stated = {key: get_adapter(key).validate_python(x) for key, x in keys.items()}
    plan = {key: encode(key, x) for key, x in (stated | {"model": SidePlan(model=stated["model"])}).items()}
    run = CaseRun(Job(Task("a", plan, str(Path.cwd())), StageMemory(-1)))
    return run, next(run.read_batches())


def compare(run, batch, by_hand):
    loops = {"ours": lambda: np.array(run.model.answer(batch).own["tokens"]), "by hand": by_hand}
    assert np.array_equal(*(loop() for loop in loops.values()))
    ours, theirs = alternately(loops, ROUNDS).values()
    return f"{1000 * ours:.0f}", f"{1000 * theirs:.0f}", f"{ours / theirs:.3f}"


def time_smol_lm(model, rows):
    prompts, generate = PROMPTS | {"batch": rows, "limit": rows}, {"max_new_tokens": TOKENS, "stop": []}
    file = result_of(model=model, dataset=prompts, generate=generate, compare="range")["used"]["model"]
    run, batch = open_run(file, prompts, generate)
    tokenizer = tokenizers.Tokenizer.from_file(str(checkpoint() / "tokenizer.json"))
    tokenizer.enable_padding(direction="left")
    encoded = tokenizer.encode_batch([each["text"] for each in batch.samples.details], add_special_tokens=False)
    ids, mask = np.array([x.ids for x in encoded]), np.array([x.attention_mask for x in encoded])
    return compare(run, batch, lambda: by_hand(run.model.side.runtime._session, ids, mask))


def whisper_by_hand(encoder, decoder, features, config):
    """It asks for no attentions, and keeps the first step's keys and values of the encoder."""
    (states,) = encoder.run(["last_hidden_state"], {"input_features": features})
    past = [each.name for each in decoder.get_inputs() if each.name.startswith("past")]
    fed = dict.fromkeys(past, np.zeros((len(states), 6, 0, 64), np.float32)) | {"encoder_hidden_states": states}
    ids, chosen = np.array([START] * len(states)), []
    for step in range(TOKENS):
        wanted = [name for name in past if not step or ".decoder." in name]
        names = ["logits", *(name.replace("past_key_values", "present") for name in wanted)]
        logits, *cache = decoder.run(names, fed | {"input_ids": ids, "use_cache_branch": np.array([step > 0])})
        fed.update(zip(wanted, cache, strict=True))
        logits[:, -1, config["suppress_tokens"] + ([] if step else config["begin_suppress_tokens"])] = -np.inf
        ids = logits[:, -1:].argmax(axis=2)
        chosen.append(ids)
    return np.hstack(chosen)


def time_whisper(suffix, rows):
    files = {"encoder": f"encoder_model{suffix}.onnx", "decoder": f"decoder_model_merged{suffix}.onnx"}
    clips = {"format": "made_up", "processor": WHISPER["hub"], "batch": rows}
    model = {part: f"{WHISPER['export']}/{file}" for part, file in files.items()}
    run, batch = open_run(model, clips, {"max_new_tokens": TOKENS, "stop": [], "start": START})
    config = json.loads(run.job.fetch(f"{WHISPER['hub']}/generation_config.json").read_bytes())
    sessions = [runtime._session for runtime in run.model.side.loaded.runtimes.values()]
    return compare(run, batch, lambda: whisper_by_hand(*sessions, batch.for_model.inputs["input_features"], config))


if __name__ == "__main__":
    models = {
        "SmolLM2, float32": functools.partial(time_smol_lm, FP32),
        "SmolLM2, int8": functools.partial(time_smol_lm, quantised()),
        "Whisper, float32": functools.partial(time_whisper, ""),
        "Whisper, int8": functools.partial(time_whisper, "_quantized"),
    }
    chosen = [title for title in models if title.startswith(tuple(sys.argv[1:]) or "")]
    table = ((title, rows, *models[title](rows)) for title in chosen for rows in (1, 4))
    print_table(("model", "samples", "orchestrator, ms", "by hand, ms", "ratio"), table)
