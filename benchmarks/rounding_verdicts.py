"""How often mode `rounding` fails a right kernel in C, and passes a wrong one. It needs a C compiler.

python benchmarks/rounding_verdicts.py [SEEDS]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import ORCHESTRATOR, call, print_table

SOURCE = """
#include <math.h>
#include <stdlib.h>

static float add_up(const float *terms, long count, int order) {
    float total = 0;
    if (order == 2 && count > 1)
        return add_up(terms, count / 2, 2) + add_up(terms + count / 2, count - count / 2, 2);
    if (order == 1)
        for (long i = 0; i < count; i += 32) total += add_up(terms + i, count - i < 32 ? count - i : 32, 0);
    else
        for (long i = 0; i < count; i++) total += terms[i];
    return total;
}

void total(const float *x, float *y, long rows, long n, int order) {
    for (long row = 0; row < rows; row++) y[row] = add_up(x + row * n, n, order);
}

void softmax(const float *x, float *y, long rows, long n, int order) {
    for (long row = 0; row < rows; row++, x += n, y += n) {
        float highest = x[0];
        for (long i = 0; i < n; i++) highest = fmaxf(highest, x[i]);
        for (long i = 0; i < n; i++) y[i] = expf(x[i] - highest);
        float scale = 1 / add_up(y, n, order);
        for (long i = 0; i < n; i++) y[i] *= scale;
    }
}

void layer_norm(const float *x, float *y, long rows, long n, int order) {
    for (long row = 0; row < rows; row++, x += n, y += n) {
        float mean = add_up(x, n, order) / n;
        for (long i = 0; i < n; i++) y[i] = (x[i] - mean) * (x[i] - mean);
        float scale = 1 / sqrtf(add_up(y, n, order) / n + 1e-5f);
        for (long i = 0; i < n; i++) y[i] = (x[i] - mean) * scale;
    }
}

void matmul(const float *a, const float *b, float *y, long m, long k, long n, int order) {
    float *terms = malloc(k * sizeof(float));
    for (long at = 0; at < m * n; at++) {
        for (long i = 0; i < k; i++) terms[i] = a[at / n * k + i] * b[i * n + at % n];
        y[at] = add_up(terms, k, order);
    }
    free(terms);
}
"""
OURS = """
import ctypes, pathlib, numpy as np
library = ctypes.CDLL(str(pathlib.Path(__file__).with_name("kernels.so")))

def run(name, inputs, shape, sizes, order):
    arrays = [*(np.ascontiguousarray(x, np.float32) for x in inputs), np.empty(shape, np.float32)]
    order = ["in order", "in tiles", "in pairs"].index(order)
    getattr(library, name)(*(ctypes.c_void_p(x.ctypes.data) for x in arrays), *map(ctypes.c_long, sizes), order)
    return arrays[-1].astype(inputs[0].dtype)

def total(x, order): return run("total", [x], len(x), x.shape, order)
def softmax(x, order): return run("softmax", [x], x.shape, x.shape, order)
def layer_norm(x, order): return run("layer_norm", [x], x.shape, x.shape, order)
def matmul(a, b, order): return run("matmul", [a, b], (len(a), b.shape[1]), (*a.shape, b.shape[1]), order)

def narrow_sum(a, b, order):
    narrow = a.dtype if a.itemsize == 2 else np.float16
    terms = (a[:, :, None].astype("f4") * b.astype("f4")).astype(narrow)
    return np.add.accumulate(terms, 1, dtype=narrow)[:, -1].astype(a.dtype)
def ten_bit_products(a, b, order):
    return matmul(*((np.array(x).view("u4") + 0x1000 & 0xFFFFE000).view("f4") for x in (a, b)), order)
def last_term_lost(a, b, order): return matmul(a[:, :max(len(b) - 1, 256)], b[:max(len(b) - 1, 256)], order)
def unbiased_variance(x, order):
    return (layer_norm(x.astype("f4"), order) * np.sqrt(1 - 1 / x.shape[1])).astype(x.dtype)
def epsilon_too_small(x, order):
    centred = x.astype("f4") - x.astype("f4").mean(1, keepdims=True)
    return (centred / np.sqrt((centred * centred).mean(1, keepdims=True) + 1e-6)).astype(x.dtype)
def padded_with_zero(x, order): return softmax(np.pad(x, ((0, 0), (0, -x.shape[1] % 8))), order)[:, :x.shape[1]]
"""
# The first computes as PyTorch does, in at least float32. The second hides its own rounding, and excuses least.
PLAIN = """
import numpy as np

def widened(function):
    def reference(least, **inputs):
        dtype = next(iter(inputs.values())).dtype
        wide = {name: x.astype("f8" if x.itemsize == 8 else least) for name, x in inputs.items()}
        return function(**wide).astype(dtype)
    return reference

@widened
def total(x): return x.sum(1)
@widened
def softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)
@widened
def layer_norm(x): return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
@widened
def matmul(a, b): return a @ b
"""
KERNELS, ORDERS = ("total", "softmax", "layer_norm", "matmul"), ("in order", "in tiles", "in pairs")
DTYPES, REFERENCES = ("float32", "float16", "bfloat16"), ("float32", "float64")
BUGS = {
    **dict.fromkeys(("narrow_sum", "ten_bit_products", "last_term_lost"), "matmul"),
    **dict.fromkeys(("unbiased_variance", "epsilon_too_small"), "layer_norm"),
    "padded_with_zero": "softmax",
}


def write_kernels(folder):
    for name, text in (("kernels.c", SOURCE), ("ours.py", OURS), ("plain.py", PLAIN)):
        (folder / name).write_text(text)
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "kernels.c", "-o", "kernels.so", "-lm"], cwd=folder, check=True)


def build_case(kernel, dtype, order="in pairs", least="float32", seed=0, longest=2048, trials=200):
    plain = BUGS.get(kernel, kernel)
    shapes = {"a": ["m", "k"], "b": ["k", "n"]} if plain == "matmul" else {"x": ["m", "k"]}
    sizes = {"m": [1, 3], "k": [1, longest]} | ({"n": [1, 3]} if plain == "matmul" else {})
    return {
        "name": f"{kernel} {dtype} {order} {least} {seed} {longest}",
        "model": f"ours.py:{kernel}",
        "options": {"args": {"order": order}},
        "reference": {"model": f"plain.py:{plain}", "options": {"args": {"least": least}}},
        "inputs": {name: {"random": "normal", "shape": shape, "dtype": dtype} for name, shape in shapes.items()},
        "sweep": {"sizes": sizes, "seed": seed, "trials": trials, "layouts": "c"},
    }


def run_cases(folder, cases):
    (folder / "suite.yaml").write_text(json.dumps({"cases": cases}))
    call([*ORCHESTRATOR, "run", "suite.yaml", "--out", "out"], folder, (0, 1))
    return json.loads((folder / "out/results.json").read_text())["cases"]


def measure_right(folder, dtype, longest, seeds):
    counts = []
    for least in REFERENCES:
        ways = [(order, least, seed, longest) for order in ORDERS for seed in range(seeds)]
        results = run_cases(folder, [build_case(kernel, dtype, *way) for kernel in KERNELS for way in ways])
        for failed in (case for case in results if case["status"] != "passed"):
            print(failed["id"], failed["sweep"].get("smallest"), file=sys.stderr)
        counts.append(
            "{:,} of {:,}".format(*(sum(x["sweep"].get(key, 0) for x in results) for key in ("failed", "trials")))
        )
    return dtype, f"{longest:,}", *counts


def measure_wrong(folder, bug, seeds):
    dtypes = DTYPES[:1] if bug == "ten_bit_products" else DTYPES
    runs = (run_cases(folder, [build_case(bug, dtype, seed=seed) for seed in range(seeds)]) for dtype in dtypes)
    caught = [f"{sum(case['status'] == 'failed' for case in cases)} of {seeds}" for cases in runs]
    return bug.replace("_", " "), *caught, *["–"] * (len(DTYPES) - len(caught))


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 40
    with tempfile.TemporaryDirectory() as name:
        write_kernels(Path(name))
        lengths = (2048, count), (65_536, max(count // 10, 1))
        rows = (measure_right(Path(name), dtype, *length) for length in lengths for dtype in DTYPES)
        print_table(("right kernels", "longest sum", *(f"failed, reference in {each}" for each in REFERENCES)), rows)
        print_table(("sweeps that caught", *DTYPES), (measure_wrong(Path(name), bug, count) for bug in BUGS))
