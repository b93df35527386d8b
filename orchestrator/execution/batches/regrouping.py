"""`reference.batch` gives the reference the same samples in batches of its own, which are called groups."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from orchestrator.execution.batches import padding
from orchestrator.execution.batches.side_batch import CaseBatch, GroupRow, SideBatch


def regroup(
    batches: Iterable[tuple[CaseBatch, SideBatch]], size: int | None, prepare: Callable[[SideBatch], SideBatch]
) -> Iterator[CaseBatch]:
    """Take each batch with the data that the reference starts from, and yield it once its samples are in groups.

    Without `size`, each batch makes one group, and only its padding changes.
    """
    waiting: deque[tuple[CaseBatch, SideBatch]] = deque()
    rows: deque[padding.Row] = deque()
    placed: deque[GroupRow] = deque()

    def make_group(count: int) -> None:
        group = padding.join_rows([rows.popleft() for _ in range(count)])
        group = prepare(group._replace(may_be_filled=group.may_be_filled or size is not None))
        placed.extend(GroupRow(group, row) for row in range(count))

    def release() -> Iterator[CaseBatch]:
        while waiting and waiting[0][1].rows <= len(placed):
            batch, start = waiting.popleft()
            yield batch._replace(for_reference=[placed.popleft() for _ in range(start.rows)] or start)

    for batch, start in batches:
        waiting.append((batch, start))
        rows.extend(padding.split_rows(start))
        while rows and len(rows) >= (size or 0):
            make_group(size or len(rows))
        yield from release()
    if rows:
        make_group(len(rows))
    yield from release()
