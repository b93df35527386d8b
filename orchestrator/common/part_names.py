"""Name the parts of an encoder-decoder, and find their files in an export's folder."""

from collections.abc import Callable, Sequence

ENCODER, DECODER, WITH_PAST = PARTS = "encoder", "decoder", "decoder_with_past"
EXPORT_FOLDERS = "onnx", "openvino"  # In a repository, an export lies one folder below its settings.
# Optimum writes the first five, and `mend` the last.
_SPELLINGS = (
    *("{}_model.onnx", "{}_model_quantized.onnx", "{}_model_optimized.onnx"),
    *("openvino_{}_model.xml", "onnx/{}_model.onnx", "{}.onnx"),
)


def find_part_files(folder: str, suffixes: Sequence[str], is_there: Callable[[str], object]) -> dict[str, str]:
    """Return the files of the first spelling that the folder has any of, so that two precisions are never mixed."""
    for spelling in (each for suffix in suffixes for each in _SPELLINGS if each.endswith(suffix)):
        files = {part: f"{folder}/{spelling.format(part)}" for part in PARTS}
        merged = f"{folder}/{spelling.replace('_model', '_model_merged').format(DECODER)}"
        if not (is_there(files[WITH_PAST]) and is_there(files[DECODER])) and is_there(merged):
            files = {ENCODER: files[ENCODER], DECODER: merged}
        if found := {part: file for part, file in files.items() if is_there(file)}:
            return found
    return {}
