"""Write a suite for a server that is running: its answers against a reference, alone and under load."""

import os
import re
import urllib.parse
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from orchestrator.common.errors import UsageError
from orchestrator.common.masking import keep_secret
from orchestrator.common.wording import to_flow_yaml, to_one_line
from orchestrator.execution.inspection.trials import ReadPooling, TrySides
from orchestrator.model_files.checkpoint import TOKENIZER_FILE
from orchestrator.plan.keys import get_adapter
from orchestrator.plan.mistakes import explain_in_one_line
from orchestrator.plan.plans import SidePlan
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.scheduler.pool import WorkerPool
from orchestrator.session.init import one_model, two_models
from orchestrator.session.init.first_data import list_checkpoints, try_dataset
from orchestrator.session.init.first_prompts import OPENINGS, OWN_TEXTS, QUESTIONS
from orchestrator.session.init.inspected_model import InspectedModel, build_init_task, inspect_side
from orchestrator.session.init.made_up_inputs import render_block

_GENERATE = {"max_new_tokens": 16}
_ENDPOINT = re.compile(r"/(chat/completions|completions|embeddings|models)$")
_KSERVE_MODEL = re.compile(r"(?P<root>.*?)/v2(/models/(?P<name>.+?)(/infer|/ready)?)?")


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def inspect_server(
    url: str, runtime: str | None, name: str | None, key_variable: str | None, pool: WorkerPool
) -> InspectedModel:
    """The URL may be a server's root, or any of its endpoints."""
    url = url.rstrip("/")
    if match := _KSERVE_MODEL.fullmatch(url):
        url, runtime, name = match["root"], runtime or "kserve", name or urllib.parse.unquote(match["name"] or "")
    runtime = runtime or "openai"
    if not RUNTIMES[runtime].is_served:
        raise UsageError(f"runtime {runtime} takes no URL; use `openai` or `kserve`")
    if runtime == "openai":
        url = _ENDPOINT.sub("", url) if urllib.parse.urlsplit(url).path else f"{url}/v1"
    elif not name:
        raise UsageError(
            "say which of the server's models is meant: --name NAME, or a URL that ends in /v2/models/NAME"
        )
    options = {"url": url} | ({"name": name} if name else {})
    if key_variable:
        if not (key := os.environ.get(key_variable)):
            raise UsageError("--api-key-variable takes the name of an environment variable, and that one is not set")
        keep_secret(key_variable, key)
        options["api_key"] = key
    try:
        RUNTIMES[runtime].Options.model_validate(options)
    except ValidationError as error:
        raise UsageError(explain_in_one_line(error, RUNTIMES[runtime].Options, options)) from None
    try:
        seen = inspect_side(SidePlan(runtime=runtime, options=options), name or "server", pool, names_runtime=True)
    except UsageError as error:
        raise UsageError(f"{error}\n{_FLAGS}") from None
    seen.key_variable = key_variable
    return seen


def render_suite(server: InspectedModel, reference: InspectedModel | None, pool: WorkerPool) -> str:
    if server.side.gives_logits:
        suite = two_models.render_suite(server, reference, pool) if reference else one_model.render_suite(server, pool)
        return suite + _TENSORS_UNDER_LOAD
    faults = []
    for dataset, generates in _offer_data(reference):
        if not (found := try_dataset(dataset | {"chat": None}, pool)):
            continue
        keys: dict[str, Any] = {"dataset": found.keys["dataset"].model_copy(update={"chat": dataset.get("chat")})}
        keys |= {"generate": get_adapter("generate").validate_python(_GENERATE)} if generates else {}
        stated_pool = _read_pooling(dataset["tokenizer"], pool) if reference and not generates else None
        if reference:
            keys["reference"] = reference.side.model_copy(update={} if generates else {"pool": stated_pool or "mean"})
        if fault := pool.perform(TrySides(), build_init_task(model=server.side, **keys)).findings.fault:
            faults.append(to_one_line(fault.message, 400))
            continue
        data = OWN_TEXTS + render_block("dataset", {key: (value, "") for key, value in dataset.items()})
        cases = _render_answers(reference) if generates else _render_embeddings(reference, stated_pool)
        return server.render_heading() + data + cases
    if reference and not faults:
        raise UsageError(f"the reference needs a {TOKENIZER_FILE} beside it, to follow the server's answers")
    raise UsageError("\n".join(["no request that `init` can make up gets an answer:", *dict.fromkeys(faults)]))


def _offer_data(reference: InspectedModel | None) -> Iterator[tuple[dict[str, Any], bool]]:
    """Yield each dataset that might suit, and whether the server is to answer its texts."""
    for location in list_checkpoints([reference], TOKENIZER_FILE) if reference else [None]:
        stated = {"format": "text"} | ({"tokenizer": location} if location else {})
        if reference is None or reference.tokens:
            yield stated | {"chat": True, "texts": QUESTIONS}, True
            yield stated | {"texts": OPENINGS}, True
        yield stated | {"texts": OPENINGS, "batch": 2}, False


def _read_pooling(checkpoint: str, pool: WorkerPool) -> str | None:
    """Taking whichever `pool` fits the server would hide that the server has the wrong one."""
    outcome = pool.perform(ReadPooling(checkpoint), build_init_task())
    return None if outcome.findings.fault else outcome.read_result()


def _render_embeddings(reference: InspectedModel | None, pool: str | None) -> str:
    if reference is None:
        return _OWN_REFERENCE + _EMBEDDINGS.format(alone="", judged="the embedding that it gets alone")
    origin = "as its checkpoint says" if pool else "a guess; see whether the model's makers say `cls` or `last`"
    keys = f"  reference: {to_flow_yaml(reference.keys)}\n  pool: {pool or 'mean'}  # {origin}\n"
    return keys + _EMBEDDINGS.format(alone=_EMBEDS_ALONE, judged="the reference's embedding")


def _render_answers(reference: InspectedModel | None) -> str:
    generate = f"  generate: {to_flow_yaml(_GENERATE)}\n"
    if reference is None:
        return generate + _NO_REFERENCE + _CASES.format(alone="", judged="gets the answer that it gets alone")
    checks = f"  reference: {to_flow_yaml(reference.keys)}\n{_MAX_GAP}"
    return generate + checks + _CASES.format(alone=_ALONE, judged="gets an answer that the reference could have given")


_FLAGS = "With `init`, --name picks a model, --api-key-variable gives a key, and --runtime kserve is for tensors."
_MAX_GAP = "  compare: {mode: generation, max_gap: 0.6}  # a guess, for 8 bits; for 16 or 32, write 0.1\n"
_NO_REFERENCE = """\
  # Each answer is held only to the one given alone, and load can change a right one, which is then a doubt.
  # To judge what the answers say, name the checkpoint that the server's model was made from:
  #   orchestrator init URL --reference hf://OWNER/REPO@REVISION
"""
_ALONE = """\
  - name: answers-like-its-source
    description: The server counts the same tokens in each prompt, and the reference could have given each answer.

"""
_CASES = """
cases:
{alone}  - name: holds-under-load
    description: With four users at once, every request {judged}.
    benchmark: {{requests: 4, iterations: 16, percentile: 90}}  # gates: max_latency_ms, max_ttft_ms, max_tpot_ms
"""
_OWN_REFERENCE = "  reference: {}  # the server itself; to judge it by a local model, give `init` that as --reference\n"
_EMBEDS_ALONE = """\
  - name: embeds-like-its-source
    description: Each text's embedding points the way that the reference's does.

"""
_EMBEDDINGS = """\
  compare: {{mode: cosine, per: row, min: 0.999}}  # a guess; for 8 bits, write 0.98

cases:
{alone}  - name: holds-under-load
    description: With four users at once, each text gets {judged}.
    benchmark: {{requests: 4, percentile: 90}}  # gates: max_latency_ms, min_throughput
"""
_TENSORS_UNDER_LOAD = """
  - name: holds-under-load
    description: With four users at once, every request gets a right answer.
    benchmark: {requests: 4, percentile: 90}  # gates: max_latency_ms, min_throughput
"""
