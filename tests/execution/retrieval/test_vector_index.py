import contextlib

import numpy as np
import pytest

from orchestrator.execution.retrieval.vector_index import VectorIndex


def search(documents, queries, by_id, depth, by_cosine=False):
    with contextlib.closing(VectorIndex(np.int32(by_id), by_cosine=by_cosine)) as index:
        for part in np.array_split(documents, min(7, len(documents))):
            index.add(part)
        return index.search(queries, depth)


@pytest.mark.parametrize("count, depth, asked", [(1, 5, 2), (70, 100, 3), (4200, 10, 1030), (4097, 3000, 5)])
def test_it_finds_what_a_full_sort_finds(count, depth, asked):
    random = np.random.default_rng(count)
    documents, queries = (np.float32(random.integers(-3, 4, (size, 5))) for size in (count, asked))
    by_id = random.permutation(count)
    numbers, scores = search(documents, queries, by_id, depth)
    table = queries @ documents.T
    wanted = np.argsort(-(table * count + np.argsort(by_id)), axis=1)[:, :depth]
    assert np.array_equal(numbers, wanted) and np.array_equal(scores, np.take_along_axis(table, wanted, 1))


@pytest.mark.parametrize("asked", [1, 2, 37])
@pytest.mark.parametrize("count", [5, 2051])
def test_equal_vectors_tie_wherever_they_lie(count, asked):
    random = np.random.default_rng(0)
    documents = np.tile(random.normal(size=384), (count, 1))
    numbers, _ = search(documents, random.normal(size=(asked, 384)), np.arange(count), count, by_cosine=True)
    assert (numbers == np.arange(count)[::-1]).all()


def test_a_cosine_ignores_lengths_and_takes_zeros():
    numbers, scores = search(np.array([[0, 0], [-9, 0], [1e-9, 0], [3e9, 4e9]]), np.array([[2, 0]]), range(4), 4, True)
    assert numbers.tolist() == [[2, 3, 0, 1]] and scores[0] == pytest.approx([1, 0.6, 0, -1])
