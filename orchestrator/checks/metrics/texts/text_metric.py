"""Read texts for the metrics on them. A label is one text or, where allowed, several that are all right."""

import unicodedata
from typing import Any

from orchestrator.checks.gating.scoring import Numbers
from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.checks.metrics.samples import as_tensor
from orchestrator.common import dtypes
from orchestrator.common.errors import DataError
from orchestrator.common.wording import plural


class TextMetric(TaskMetric[Numbers]):
    label_kind = "text"
    answers_in_words = True

    def read_label(self, label: Any) -> list[str]:
        """Read a label's texts. No text at all, as for a question with no answer, is the empty one."""
        return _to_texts(label, "a label") or [""]

    def read(self, output: Any, label: list[str]) -> str:
        texts = _to_texts(output, "the output") or [""]
        if len(texts) > 1:
            raise DataError(f"the output has {plural(len(texts), 'text')} for one sample")
        return texts[0]

    def describe(self, answer: str | list[str]) -> str:
        return answer if isinstance(answer, str) else " | ".join(dict.fromkeys(answer))


def drop_punctuation(text: str) -> str:
    return "".join(each for each in text if unicodedata.category(each)[0] != "P")


def _to_texts(value: Any, subject: str) -> list[str]:
    values = as_tensor(value, subject)
    if values.size and values.dtype != dtypes.TEXT:
        advice = "; `postprocess` can turn it into text" if subject == "the output" else ""
        raise DataError(f"{subject} holds {dtypes.name_of(values.dtype)} values, and this metric needs text{advice}")
    return list(values.flat)
