"""Without `generate`, a server that takes text gives an embedding of each."""

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Values
from orchestrator.common.errors import DataError
from orchestrator.execution.answering.one_call import OneCall
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.serving.prompts import list_prompts
from orchestrator.servers.openai import TEXTS


class Embedding(OneCall):
    def answer_another_length(self, batch: SideBatch) -> None:
        """The server never sees padding."""

    def _feed(self, batch: SideBatch) -> Values:
        texts = list_prompts(self.side, batch)
        if not all(isinstance(text, str) for text in texts):
            raise DataError("a chat has no embedding; to have the server answer it, give the case `generate`")
        return {TEXTS: np.array(texts, dtypes.TEXT)}
