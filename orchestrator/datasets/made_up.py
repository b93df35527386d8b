"""The `made_up` format draws images or clips, so that a suite runs before it has data."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from orchestrator.common.dtypes import Array
from orchestrator.datasets.audio.clip_processor import ClipProcessor
from orchestrator.datasets.base import Dataset
from orchestrator.datasets.batches import DataBatch, Samples
from orchestrator.datasets.processors import read_own_settings
from orchestrator.datasets.vision.image_files import Photo
from orchestrator.datasets.vision.pixels import PreparationKeys
from orchestrator.model_files.checkpoint import Checkpoint
from orchestrator.specs.fields import Count
from orchestrator.tensors.from_specs import Opener

_WIDTH, _HEIGHT = 320, 240
_SHAPES, _SYLLABLES = 12, 5


class MadeUpDataset(PreparationKeys, Dataset):
    format: Literal["made_up"]
    samples: Count = Field(4, le=10_000, description="How many to draw.")

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        processor = self._find_clip_processor(opener) or self._choose_preparation(opener)
        for seeds in self._cut_into_batches(range(self.samples)):
            draws = map(np.random.RandomState, seeds)  # This generator's numbers stay the same in every numpy.
            originals: list[Any] = [
                _draw_clip(draw, processor.rate) if isinstance(processor, ClipProcessor) else _draw_photo(draw)
                for draw in draws
            ]
            inputs, form = processor.prepare(originals)
            samples = Samples(len(seeds), len(seeds), self._cap(self.samples))
            yield DataBatch(inputs, samples._replace(originals=originals if form.processing else None), form)

    def _find_clip_processor(self, opener: Opener) -> ClipProcessor | None:
        if not self.processor:
            return None
        settings = read_own_settings(Checkpoint(self.processor, opener.fetch_if_there), ClipProcessor.section)
        return ClipProcessor(self.processor, opener) if "sampling_rate" in settings else None


def _draw_photo(draw: np.random.RandomState) -> Photo:
    """Draw striped patches. Models answer all noise alike, and so a wrong one might too."""
    from PIL import Image

    y, x = np.mgrid[:_HEIGHT, :_WIDTH] / _WIDTH
    pixels = draw.uniform(size=3) + np.dstack([x, y]) @ draw.uniform(-0.5, 0.5, (2, 3))
    for size in np.linspace(0.35, 0.05, _SHAPES):
        (left, top), (across, down) = draw.uniform(size=2), draw.normal(0, 60, 2)
        inside = np.linalg.norm([x - left, y - top * _HEIGHT / _WIDTH], draw.choice([1, 2, np.inf]), axis=0) < size
        stripes = np.sin(across * x[inside] + down * y[inside])[:, None]
        pixels[inside] = draw.uniform(size=3) + stripes * draw.uniform(0, 0.25)
    pixels += draw.normal(0, 0.02, pixels.shape)
    image = Image.fromarray((255 * pixels.clip(0, 1)).astype(np.uint8))
    return Photo(Path("made up"), lambda: (image, None))


def _draw_clip(draw: np.random.RandomState, rate: int) -> Array:
    """Draw a second of vowels: each is a voice's overtones, of which those near three resonances are loud."""
    time = np.arange(rate // _SYLLABLES) / rate
    parts = []
    for _ in range(_SYLLABLES):
        tones = draw.uniform(90, 220) * np.arange(1, 18)[:, None]
        resonances = draw.uniform([300, 900, 2200], [800, 2200, 3000])
        loudness = (1 / (1 + ((tones - resonances) / 80) ** 2)).sum(axis=1)
        parts.append(np.hanning(len(time)) * (loudness @ np.sin(2 * np.pi * tones * time)))
    sound = np.concatenate(parts)
    return np.asarray(0.5 * sound / np.abs(sound).max() + draw.normal(0, 0.003, len(sound)), np.float32)
