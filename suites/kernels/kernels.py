"""Three kernels that work in tiles, as they would in C, and then the same with the usual bugs."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

TILE, EPSILON = 16, 1e-5


def _tiles(length):
    return [slice(start, start + TILE) for start in range(0, length, TILE)]


def _row_sums(x):
    total = np.zeros((len(x), 1), x.dtype)
    for tile in _tiles(x.shape[1]):
        total += x[:, tile].sum(axis=1, keepdims=True)
    return total


def _centre(x):
    return x - _row_sums(x) / x.shape[1]


def _accumulate(a, b, dtype):
    total = np.zeros((len(a), b.shape[1]), dtype)
    for tile in _tiles(len(b)):
        total += a[:, tile].astype(dtype) @ b[tile].astype(dtype)
    return total.astype(a.dtype)


def softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    scale, y = 1 / _row_sums(powers), np.empty(x.shape, x.dtype)
    for tile in _tiles(x.shape[1]):
        y[:, tile] = powers[:, tile] * scale
    return y


def layer_norm(x):
    centred = _centre(x)
    return centred * (1 / np.sqrt(_row_sums(centred * centred) / x.shape[1] + EPSILON))


def matmul(a, b):
    return _accumulate(a, b, np.float32)


def softmax_without_the_maximum(x):
    with np.errstate(all="ignore"):
        return np.exp(x) / _row_sums(np.exp(x))


def softmax_that_ignores_strides(x):
    return softmax(x.ravel(order="K").reshape(x.shape))


def softmax_that_skips_the_tail(x):
    y, whole_tiles = np.empty(x.shape, x.dtype), max(x.shape[1] // TILE, 1) * TILE
    y[:, :whole_tiles] = softmax(x)[:, :whole_tiles]
    return y


def layer_norm_in_one_pass(x):
    mean, mean_square = _row_sums(x) / x.shape[1], _row_sums(x * x) / x.shape[1]
    return (x - mean) / np.sqrt(np.maximum(mean_square - mean * mean, 0) + EPSILON)


def layer_norm_with_epsilon_outside(x):
    centred = _centre(x)
    return centred / (np.sqrt(_row_sums(centred * centred) / x.shape[1]) + EPSILON)


def layer_norm_that_changes_its_input(x):
    x[...] = _centre(x)
    return layer_norm(x)


def matmul_that_drops_the_tail(a, b):
    whole_tiles = max(len(b) // TILE, 1) * TILE
    return matmul(a[:, :whole_tiles], b[:whole_tiles])


def matmul_with_a_narrow_sum(a, b):
    return _accumulate(a, b, a.dtype)


def matmul_that_reads_too_far(a, b):
    """It pads `b` to an even length with zeros, and lets `a` run on into whatever follows it."""
    extra = len(b) % 2
    longer = as_strided(a, (len(a), a.shape[1] + extra), a.strides)
    with np.errstate(all="ignore"):
        return matmul(longer, np.pad(b, ((0, extra), (0, 0))))
