"""Define a batch as a dataset gives it. It states its own layout, and nothing changes it afterwards."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array, Labels, PerSample, Values
from orchestrator.common.layouts import Layout
from orchestrator.common.wording import shorten
from orchestrator.datasets.retrieval.collection import Collection
from orchestrator.datasets.tokens.vocabulary import Vocabulary
from orchestrator.tensors.sources import Unread

PAIR_MARK = " | "  # It stands between the two texts of a pair, in a sample's name.
UNLABELLED = -100  # This is the label of a token that has none.
Prompt = str | list[dict[str, Any]]  # A text, or a chat's messages.


class Window(NamedTuple):
    """A window is a row that shows a question with a part of its passage."""

    context: str  # The whole passage.
    first: int  # Where the part starts, among the row's tokens.
    offsets: Sequence[tuple[int, int]]  # Where each token of the part lies in the passage.
    tokens: int  # The row's length without padding.
    is_last: bool  # No later row has this question.
    may_be_empty: bool  # Some questions of the dataset have no answer.


class Member(NamedTuple):
    """A member is a row of a `group`."""

    group: str
    row: int  # Its number among all rows of the file, from 0.
    is_last: bool  # No later row has this group.
    leaves_none_open: bool  # Nor that of any earlier row.


class Search(NamedTuple):
    """A batch's samples are some of the queries that search a corpus."""

    corpus: Collection
    read_queries: Callable[[], Iterator["DataBatch"]]  # It reads them all.
    read_documents: Callable[[], Iterator["DataBatch"]]
    most_relevant: int  # No query has more relevant documents.
    digests: Array  # Each stands for one query's text, and for the whole corpus.
    first: int = 0  # The number of the batch's first query.


class Choices(NamedTuple):
    """A batch's samples are questions, and its inputs have a row for each of their choices."""

    rows: "Samples"
    divisors: Sequence[Array]  # For each question, what its choices' log-likelihoods are divided by.
    are_even: bool  # All questions of the dataset have as many choices.

    def score_questions(self, likelihoods: Array) -> Array | PerSample:
        """Turn a log-likelihood for each row into a row of scores for each question."""
        by_question = np.split(likelihoods, np.cumsum([len(each) for each in self.divisors[:-1]], dtype=int))
        scores = [(own / by).astype(np.float32) for own, by in zip(by_question, self.divisors, strict=True)]
        return np.stack(scores) if self.are_even else PerSample(scores)


class Samples(NamedTuple):
    """This is what is known of a batch's samples, whichever side takes them. Each sequence has an item a row."""

    rows: int = 1
    finished: int = 1  # The samples that end in this batch, since one may take several rows.
    total: int | None = None  # The samples in the dataset, where that is known.
    names: Sequence[str] | None = None
    details: Sequence[dict[str, Any]] | None = None  # Hooks get these.
    prompts: Sequence[Prompt] | None = None  # A server gets these, and applies its own tokenizer and template.
    photos: Sequence[Callable[..., Array]] | None = None  # Each reads its row's image, for a report.
    originals: Sequence[Any] | None = None  # A processor made the rows from these images or clips.
    windows: Sequence[Window] | None = None
    members: Sequence[Member] | None = None
    search: Search | None = None
    choices: Choices | None = None
    scored_tokens: Sequence[int] | None = None  # So many tokens at a row's end are its choice.
    labels: Labels | None = None
    classes: Mapping[int, str] | None = None  # The labels' names.
    unlabelled: int | None = None  # This label marks a token, a pixel or a sample that has none.
    labels_are_optional: bool = False  # Nobody asked for them by name, so no check need read them.

    @property
    def are_parts(self) -> bool:
        """Tell whether a sample takes several rows, which may lie in several batches."""
        return bool(self.windows or self.members)

    @property
    def leave_none_open(self) -> bool:
        """Tell whether each sample that has begun ends with this batch or before it."""
        return self.members[-1].leaves_none_open if self.members else not self.windows or self.windows[-1].is_last

    def quote(self, row: int) -> str:
        """Return the words with which a message points at this row."""
        if self.names and row < len(self.names):
            return repr(shorten(self.names[row], 60))
        return f"in row {row} of its batch"


class Padding(NamedTuple):
    """This says how a tokenizer pads."""

    values: Mapping[str, Any]  # What each input is padded with; 0 for any other.
    on_left: bool = False
    has_token: bool = True  # Otherwise the id is that of some word.
    length_key: str = "max_length"  # The dataset's key that cuts its texts.


class Picture(NamedTuple):
    """This input holds images, which each side takes in its own form."""

    name: str
    grey_axis: int | None  # The axis of a lone channel.
    is_unit_range: bool  # Its values are bytes over 255.


class Processing(NamedTuple):
    """A checkpoint's processor made the inputs. It pads each batch in its own way, so no row can move to another."""

    prepare: Callable[[Sequence[Any]], tuple[Values, "InputForm"]]  # It makes a batch of any `Samples.originals`.
    needed_mask: str | None  # Only this input shows that samples were padded to fit each other.


class InputForm(NamedTuple):
    """A dataset states this of its inputs, so that each side can take them in its own way."""

    adaptable: frozenset[str] = frozenset()  # These came without a dtype.
    optional: frozenset[str] = frozenset()  # Nobody asked for these by name, so no side need take them.
    padding: Padding | None = None
    vocabulary: Vocabulary | None = None
    picture: Picture | None = None
    processing: Processing | None = None
    has_chats: bool = False
    layouts: Mapping[str, Layout] = {}  # Only the model gets these.


class DataBatch(NamedTuple):
    inputs: Values
    samples: Samples
    form: InputForm = InputForm()
    expected: dict[str, Unread] | None = None

    def replace_samples(self, **known: Any) -> "DataBatch":
        return self._replace(samples=self.samples._replace(**known))


def count_rows(inputs: Values, default: int = 1) -> int:
    """Count along the first input's first axis."""
    first = next(iter(inputs.values()), None)
    shape = (len(first),) if isinstance(first, PerSample) else getattr(first, "shape", ())
    return shape[0] if shape else default
