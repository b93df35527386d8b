"""List the formats that a suite's `dataset` may have."""

from typing import Annotated

from pydantic import Field

from orchestrator.datasets.arrays import ArraysDataset
from orchestrator.datasets.audio.clip_table import AudioDataset
from orchestrator.datasets.dumps.onnx_test import OnnxTestDataset
from orchestrator.datasets.dumps.paddle_lite import PaddleDataset
from orchestrator.datasets.dumps.polygraphy import PolygraphyDataset
from orchestrator.datasets.made_up import MadeUpDataset
from orchestrator.datasets.python_source import PythonDataset
from orchestrator.datasets.retrieval.queries import RetrievalDataset
from orchestrator.datasets.text.choices import ChoicesDataset
from orchestrator.datasets.text.conll import ConllDataset
from orchestrator.datasets.text.corpus import CorpusDataset
from orchestrator.datasets.text.sentences import TextDataset
from orchestrator.datasets.text.squad import SquadDataset
from orchestrator.datasets.vision.coco import CocoDataset
from orchestrator.datasets.vision.images import ImagesDataset

AnyDataset = Annotated[
    TextDataset
    | CorpusDataset
    | ConllDataset
    | SquadDataset
    | RetrievalDataset
    | ChoicesDataset
    | ImagesDataset
    | CocoDataset
    | AudioDataset
    | MadeUpDataset
    | ArraysDataset
    | PaddleDataset
    | PolygraphyDataset
    | PythonDataset
    | OnnxTestDataset,
    Field(discriminator="format"),
]
