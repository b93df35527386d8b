"""A server that has its own tokenizer gets the texts or the chats themselves."""

from collections.abc import Sequence

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.errors import DataError
from orchestrator.common.wording import listing
from orchestrator.datasets.batches import Prompt
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.sides.side import Side
from orchestrator.tensors.plain.signature import describe_values


def list_prompts(side: Side, batch: SideBatch) -> Sequence[Prompt]:
    """They are the dataset's or, after a hook or with no dataset, the one input that is text."""
    side.enter("feeding", "data")
    hook, prompts = side.preprocess, batch.samples.prompts
    if prompts and not hook:
        return prompts
    texts = [x for x in batch.inputs.values() if isinstance(x, np.ndarray) and x.dtype == dtypes.TEXT and x.size]
    if prompts and not all(isinstance(each, str) for each in prompts):
        raise DataError("`preprocess` can't change a chat on its way to a server; change the dataset")
    if len(texts) != 1 or texts[0].ndim > 1:
        advice = "move `preprocess` under `reference`, or have it give that" if hook else "use a `text` dataset"
        given = listing(describe_values(batch.inputs))
        raise DataError(f"the server takes one text for each sample, and the data has {given}; {advice}")
    return list(texts[0].flat)
