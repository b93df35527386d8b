"""Load a tokenizer as its checkpoint's files describe it."""

import functools
import re
from pathlib import Path
from typing import Any

from orchestrator.common.errors import DataError, describe, import_library
from orchestrator.datasets.tokens.vocabulary import SETTINGS, Vocabulary, read_token
from orchestrator.model_files.checkpoint import TOKENIZER_FILE, Checkpoint
from orchestrator.specs.paths import require_file
from orchestrator.tensors.files.tensor_files import explain_read_errors
from orchestrator.tensors.files.text_files import read_numbered_lines
from orchestrator.tensors.from_specs import Opener

_WORD_PIECES = "vocab.txt"
_SOURCES = (_WORD_PIECES, "vocab.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model")
_LIKE_BERT = re.compile(r"((Distil|Mobile|Conv|Squeeze)?Bert|Electra|LayoutLM|PreTrained)Tokenizer(Fast)?")
_GENERAL = re.compile("PreTrainedTokenizer(Fast)?|TokenizersBackend")
_BERTS_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_BERTS_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "cls", "pad", "mask")}
_FLAGS_OF_A_TOKEN = ("single_word", "lstrip", "rstrip", "normalized", "special")


def load_vocabulary(location: str, opener: Opener) -> Vocabulary:
    """Load a tokenizer with truncation off, since a saved one may cut to a length of its own, in silence."""
    checkpoint = Checkpoint(location, opener.fetch_if_there)
    path = opener.fetch(location if checkpoint.names_a_file else _locate_main_file(location, opener))
    require_file(path)
    settings = checkpoint.read_settings(SETTINGS)
    if "added_tokens_decoder" not in settings:  # Older checkpoints keep their special tokens apart.
        settings |= checkpoint.read_settings("special_tokens_map.json")
        if added := checkpoint.read_settings("added_tokens.json"):
            settings["added_tokens_decoder"] = {str(number): {"content": text} for text, number in added.items()}
    with explain_read_errors(path):
        tokenizer = _read_tokenizer(path, checkpoint, settings)
    saved_padding = tokenizer.padding or {}
    tokenizer.no_truncation()
    tokenizer.no_padding()
    try:
        _split_texts_as_stated(tokenizer, settings)
        _add_stated_tokens(tokenizer, settings)
        _wrap_texts_as_stated(tokenizer, settings)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{checkpoint.locate(SETTINGS)} doesn't describe this tokenizer: {error}") from None
    return Vocabulary(tokenizer, checkpoint, settings, saved_padding)


def locate_tokenizer(location: str, opener: Opener) -> str | None:
    """Return the tokenizer's file in a checkpoint, or beside a file, if there is one."""
    checkpoint = Checkpoint(location, opener.fetch_if_there)
    return next((checkpoint.locate(name) for name in (TOKENIZER_FILE, *_SOURCES) if checkpoint.find(name)), None)


def _locate_main_file(location: str, opener: Opener) -> str:
    if (file := locate_tokenizer(location, opener)) is None:
        raise DataError(f"`tokenizer` is {location}, which has no {TOKENIZER_FILE} and no vocabulary to make one of")
    return file


def _read_tokenizer(path: Path, checkpoint: Checkpoint, settings: dict[str, Any]) -> Any:
    import tokenizers

    if path.suffix.lower() == ".txt" and _LIKE_BERT.fullmatch(settings.get("tokenizer_class") or "BertTokenizer"):
        return _read_word_pieces(path, settings)
    if path.name in _SOURCES:
        return _convert(path, checkpoint)
    return tokenizers.Tokenizer.from_file(str(path))


def _read_word_pieces(path: Path, settings: dict[str, Any]) -> Any:
    import tokenizers

    words = {word for _, word in read_numbered_lines(path)}
    if "<s>" in words and not read_token(settings, "cls_token"):
        raise DataError(
            f"{path} has '<s>', so its texts may start with that or with '[CLS]'; "
            f"name the checkpoint's {TOKENIZER_FILE} as `tokenizer`, or put its {SETTINGS} beside the vocabulary"
        )
    has_capitals = any(word != word.lower() for word in words if not re.fullmatch(r"[\[<].+[\]>]", word))
    assembled = tokenizers.BertWordPieceTokenizer(
        str(path),
        lowercase=settings.get("do_lower_case", not has_capitals),
        strip_accents=settings.get("strip_accents"),
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        **{key: read_token(settings, key) or usual for key, usual in _BERTS_TOKENS.items()},
    )
    return tokenizers.Tokenizer.from_str(assembled.to_str())


def _convert(path: Path, checkpoint: Checkpoint) -> Any:
    """Only a tokenizer's class knows what to make of a bare vocabulary."""
    for name in ("config.json", "merges.txt", "added_tokens.json", TOKENIZER_FILE):
        checkpoint.find(name)
    kind = import_library("transformers").AutoTokenizer
    try:
        return kind.from_pretrained(path.parent, local_files_only=True, trust_remote_code=False).backend_tokenizer
    except Exception as error:
        why = f"transformers can't make a {TOKENIZER_FILE} of {checkpoint.locate(path.name)} ({describe(error)})"
        raise DataError(f"{why}; name one as `tokenizer`, or tokenize in `preprocess`") from None


def _add_stated_tokens(tokenizer: Any, settings: dict[str, Any]) -> None:
    """Add the tokens that only the settings know, or a chat's markup would be cut into pieces."""
    from tokenizers import AddedToken

    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    for number, entry in sorted((int(key), x) for key, x in settings.get("added_tokens_decoder", {}).items()):
        if (text := entry["content"]) not in added:
            tokenizer.add_tokens([AddedToken(text, **{key: entry[key] for key in _FLAGS_OF_A_TOKEN if key in entry})])
        if (own := tokenizer.token_to_id(text)) != number:
            raise ValueError(f"it gives {text!r} the id {number:,}, and the vocabulary gives it {own:,}")
    encode = functools.partial(tokenizer.encode, add_special_tokens=False)
    for token in _list_special_tokens(settings):
        is_known = (own := tokenizer.token_to_id(token)) is not None
        if token not in added and (encode(token).ids != [own] if is_known else token in _list_extra_tokens(settings)):
            tokenizer.add_special_tokens([token])
    tokenizer.encode_special_tokens = bool(settings.get("split_special_tokens"))


def _list_special_tokens(settings: dict[str, Any]) -> list[str]:
    named = (read_token(settings, key) for key in settings if key.endswith("_token"))
    return [*filter(None, named), *_list_extra_tokens(settings)]


def _list_extra_tokens(settings: dict[str, Any]) -> list[str]:
    stated = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    named = stated if isinstance(stated, dict) else {str(i): each for i, each in enumerate(stated)}
    return list(filter(None, (read_token(named, key) for key in named)))


def _split_texts_as_stated(tokenizer: Any, settings: dict[str, Any]) -> None:
    """A model's own class of tokenizer lets these settings overrule its file. The general class doesn't."""
    from tokenizers import normalizers, pre_tokenizers

    if _GENERAL.fullmatch(kind := settings.get("tokenizer_class") or ""):
        return
    if isinstance(tokenizer.normalizer, normalizers.BertNormalizer):
        for key, name in _BERTS_SETTINGS.items():
            if isinstance(settings.get(key), bool):
                setattr(tokenizer.normalizer, name, settings[key])
    if isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel) and settings.get("add_prefix_space") is not None:
        tokenizer.pre_tokenizer.add_prefix_space = settings["add_prefix_space"]
    is_outdated = tokenizer.pre_tokenizer is None and "Prepend" in str(tokenizer.normalizer)
    if kind.startswith("Llama") and settings.get("legacy") is False and is_outdated:  # It spaces each special token.
        scheme = "never" if settings.get("add_prefix_space") is False else "first"
        tokenizer.normalizer, tokenizer.pre_tokenizer = None, pre_tokenizers.Metaspace("▁", scheme, split=False)


def _wrap_texts_as_stated(tokenizer: Any, settings: dict[str, Any]) -> None:
    """`add_bos_token` and `add_eos_token` overrule what the tokenizer itself puts around a text."""
    from tokenizers.processors import TemplateProcessing

    own = Vocabulary.find_wrapping(tokenizer)
    ends = [list(each) for each in own]
    for ids, key in zip(ends, ("bos_token", "eos_token"), strict=True):
        token, is_wanted = read_token(settings, key), settings.get(f"add_{key}")
        number = token and tokenizer.token_to_id(token)
        if is_wanted and not ids and isinstance(number, int):
            ids.append(number)
        elif is_wanted is False and ids == [number] and key == "bos_token":
            ids.clear()
    if ends != list(own):
        before, after = ([f"id{number}" for number in ids] for ids in ends)
        single, second = [*before, "$A", *after], [f"{piece}:1" for piece in (*before, "$B", *after)]
        tokens = [{"id": f"id{x}", "ids": [x], "tokens": [tokenizer.id_to_token(x)]} for x in {*ends[0], *ends[1]}]
        tokenizer.post_processor = TemplateProcessing(single=single, pair=single + second, special_tokens=tokens)
