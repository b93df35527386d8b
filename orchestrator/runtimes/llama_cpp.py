"""This runtime runs GGUF models, through llama-cpp-python's bindings of llama.cpp's C interface."""

import ctypes
import functools
import math
import os
import re
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import CaseError, DataError
from orchestrator.runtimes.base import Request, Runtime, defer_options
from orchestrator.runtimes.decoding.decoder import LOGITS, Decoder, Limits, describe_token_inputs
from orchestrator.system.machine import count_usable_cores

_CACHE_TYPES = {"float32": "F32", "float16": "F16", "q8_0": "Q8_0", "q4_0": "Q4_0"}
_TOKENS_AT_ONCE = 512
_ROOM_STEP = 256  # llama.cpp rounds each text's room up to a multiple of this.
_PART = re.compile(r"(?P<stem>.+)-(?P<number>\d{5})-of-(?P<count>\d{5})\.gguf")
_NO_LOGITS = "is no causal language model, so it has no logits; run an embedding model through `python` or `command`"


class LlamaCpp(Runtime):
    Options = defer_options("LlamaOptions")
    module, package = "llama_cpp", "llama-cpp-python"
    suffixes = (".gguf",)
    also_loads = ()
    may_reuse_outputs = False
    only_cpu = takes_only_tokens = follows_links = True
    keeps_state = False

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        llama = self.llama = self.framework()
        llama.llama_backend_init()
        settings = llama.llama_model_default_params()
        settings.n_gpu_layers = 0
        self.model = llama.llama_model_load_from_file(os.fsencode(request.model), settings)
        if not self.model:
            raise CaseError("load", f"llama.cpp can't load {request.model}; {_explain_failure(Path(request.model))}")
        weakref.finalize(self, llama.llama_model_free, self.model)
        if llama.llama_model_has_encoder(self.model):
            raise CaseError("load", "this is an encoder-decoder model, and runtime llama_cpp takes only decoders")
        self._tokenizer = llama.llama_model_get_vocab(self.model)
        self._has_tokenizer = llama.llama_vocab_type(self._tokenizer) != llama.LLAMA_VOCAB_TYPE_NONE
        self.vocabulary = llama.llama_vocab_n_tokens(self._tokenizer)
        self.signature = describe_token_inputs(["input_ids", "attention_mask"])
        description = ctypes.create_string_buffer(256)
        llama.llama_model_desc(self.model, description, len(description))
        self.precision = f"{description.value.decode(errors='replace')}, cache in {request.options.cache_dtype}"
        if request.options.context:
            self.precision += f", context of {request.options.context}"

    def infer(self, inputs: Values) -> Values:
        context = _Context(self)
        context.start(*inputs["input_ids"].shape)
        return {LOGITS: context.read(inputs, all_logits=True)}

    def new_decoder(self) -> Decoder:
        return _Context(self)

    def read_token_limits(self) -> Limits:
        contexts = self.llama.llama_model_n_ctx_train(self.model), self.request.options.context
        return Limits(min(filter(None, contexts), default=None), self.vocabulary)

    def tokenize(self, text: str, add_special_tokens: bool) -> list[int] | None:
        if not self._has_tokenizer:
            return None
        data = text.encode()
        encode = functools.partial(self.llama.llama_tokenize, self._tokenizer, data, len(data))
        count = -encode(None, 0, add_special_tokens, True)  # Given no room, it says how much it needs.
        encode(ids := (self.llama.llama_token * count)(), count, add_special_tokens, True)
        return list(ids)

    def list_end_tokens(self) -> list[int] | None:
        if not self._has_tokenizer:
            return None
        return [token for token in range(self.vocabulary) if self.llama.llama_vocab_is_eog(self._tokenizer, token)]

    def read_chat_template(self) -> str | None:
        return (self.llama.llama_model_chat_template(self.model, None) or b"").decode(errors="replace")

    @classmethod
    def list_weight_files(cls, model: Path) -> list[Path]:
        return [part for part in _list_parts(model) if part != model]


def _list_parts(model: Path) -> list[Path]:
    """List all files of a model that `gguf-split` has cut up. llama.cpp finds them by their names."""
    if not (match := _PART.fullmatch(model.name)):
        return [model]
    numbers = range(1, int(match["count"]) + 1)
    return [model.with_name(f"{match['stem']}-{number:05}-of-{match['count']}.gguf") for number in numbers] or [model]


def _explain_failure(model: Path) -> str:
    parts = _list_parts(model)
    if parts[0] != model:
        return f"give its first part, {parts[0].name}, as the `model`"
    absent = [part.name for part in parts if not part.is_file()]
    return f"its part {absent[0]} must lie beside it" if absent else "the case's log says why"


class _Context(Decoder):
    """Each text is a sequence of its own, and its padding is never sent."""

    def __init__(self, runtime: LlamaCpp) -> None:
        self._runtime, self._llama = runtime, runtime.llama
        self._handle: Any = None
        self._room = 0, 0
        self._free: Callable[[], object] = lambda: None
        self._tokens = self._llama.llama_batch_init(_TOKENS_AT_ONCE, 0, 1)
        weakref.finalize(self, self._llama.llama_batch_free, self._tokens)

    def start(self, rows: int, length: int) -> None:
        # LongRoPE's factors go by the room, so an earlier batch's room must not serve.
        room = self._runtime.request.options.context or _ROOM_STEP * math.ceil(max(length, 1) / _ROOM_STEP)
        if rows > self._room[0] or room != self._room[1]:
            self._make_room(rows, room)
        self._llama.llama_memory_clear(self._llama.llama_get_memory(self._handle), False)
        self._lengths = [0] * rows

    def _make_room(self, rows: int, length: int) -> None:
        llama, request = self._llama, self._runtime.request
        if rows > (most := llama.llama_max_parallel_sequences()):
            raise DataError(f"llama.cpp takes at most {most} texts at once, and this batch has {rows:,}; lower `batch`")
        self._free()
        settings = llama.llama_context_default_params()
        settings.n_seq_max, settings.n_ctx = rows, rows * length
        settings.n_batch = settings.n_ubatch = _TOKENS_AT_ONCE
        settings.n_threads = settings.n_threads_batch = request.threads or count_usable_cores()
        settings.type_k = settings.type_v = getattr(llama, f"GGML_TYPE_{_CACHE_TYPES[request.options.cache_dtype]}")
        settings.flash_attn_type = int(request.options.flash_attention)
        settings.offload_kqv = settings.op_offload = False
        self._handle = llama.llama_init_from_model(self._runtime.model, settings)
        if not self._handle:
            raise CaseError("run", f"llama.cpp can't make a cache of {rows} × {length} tokens; the case's log says why")
        self._free, self._room = weakref.finalize(self, llama.llama_free, self._handle), (rows, length)
        if not llama.llama_get_memory(self._handle):  # llama.cpp would encode, and leave the logits unwritten.
            raise CaseError("load", f"{request.model} {_NO_LOGITS}")

    def step(self, inputs: Values) -> Array:
        return self.read(inputs, all_logits=False)[:, -1]

    def read(self, inputs: Values, *, all_logits: bool) -> Array:
        """Return the logits after each new token or after the last, with zeros for padding."""
        ids = inputs["input_ids"]
        rows, width = ids.shape
        real = inputs.get("attention_mask", np.ones_like(ids))[:, -width:]
        logits = np.zeros((rows, width if all_logits else 1, self._runtime.vocabulary), np.float32)
        places = np.argwhere(real).tolist()
        step = min(_TOKENS_AT_ONCE, self._llama.llama_n_batch(self._handle))
        for start in range(0, len(places), step):
            part, tokens = places[start : start + step], self._tokens
            tokens.n_tokens = len(part)
            for i, (row, column) in enumerate(part):
                tokens.token[i], tokens.pos[i] = ids[row, column], self._lengths[row]
                tokens.n_seq_id[i], tokens.seq_id[i][0] = 1, row
                tokens.logits[i] = all_logits or column == width - 1
                self._lengths[row] += 1
            if code := self._llama.llama_decode(self._handle, tokens):
                raise CaseError("run", f"llama.cpp's decoding returned {code}; the case's log says why")
            for i, (row, column) in enumerate(part):
                if tokens.logits[i]:
                    pointer = self._llama.llama_get_logits_ith(self._handle, i)
                    logits[row, column if all_logits else 0] = np.ctypeslib.as_array(pointer, logits.shape[-1:])
        return logits
