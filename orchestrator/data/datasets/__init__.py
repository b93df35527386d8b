"""Datasets stream batches. A module holds one format: its keys, and how to read it."""

from typing import Annotated

from pydantic import Field

from orchestrator.data.datasets.arrays import ArraysDataset
from orchestrator.data.datasets.audio import AudioDataset
from orchestrator.data.datasets.coco import CocoDataset
from orchestrator.data.datasets.conll import ConllDataset
from orchestrator.data.datasets.corpus import CorpusDataset
from orchestrator.data.datasets.images import ImagesDataset
from orchestrator.data.datasets.onnx_test import OnnxTestDataset
from orchestrator.data.datasets.paddle_lite import PaddleDataset
from orchestrator.data.datasets.polygraphy import PolygraphyDataset
from orchestrator.data.datasets.python_source import PythonDataset
from orchestrator.data.datasets.squad import SquadDataset
from orchestrator.data.datasets.text import TextDataset

AnyDataset = Annotated[
    TextDataset
    | CorpusDataset
    | ConllDataset
    | SquadDataset
    | ImagesDataset
    | CocoDataset
    | AudioDataset
    | ArraysDataset
    | PaddleDataset
    | PolygraphyDataset
    | PythonDataset
    | OnnxTestDataset,
    Field(discriminator="format"),
]
