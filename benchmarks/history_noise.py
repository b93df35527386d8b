"""What `history` flags in real runs of unchanged models, where all that moves is the machine."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import orchestrator

from timing import BERT, ORCHESTRATOR, call, print_table

RUNS = 100
SUITE = {
    "defaults": {"model": f"hf://{BERT[0]}@{BERT[1]}/onnx/model_quantized.onnx", "threads": 1, "reference": {}},
    "cases": [
        {
            "name": f"tokens-{length}",
            "inputs": {
                name: {"fill": 1, "shape": [1, length]} for name in ("input_ids", "attention_mask", "token_type_ids")
            },
            "benchmark": {"iterations": 50, "max_ratio": 2},
        }
        for length in (4, 16, 64)
    ],
}


def main(folder):
    (folder / "suite.yaml").write_text(json.dumps(SUITE))
    for _ in range(RUNS):
        call([*ORCHESTRATOR, "run", "suite.yaml", "--history", "kept"], folder)
    call([*ORCHESTRATOR, "history", "kept", "--out", "out"], folder)
    changes = json.loads((folder / "out/history.json").read_text())["changes"]
    flagged = Counter(figure for _, figure in {(change["id"], change["figure"]) for change in changes})
    values = orchestrator.load_history(folder / "kept").groupby(["figure", "id"])["value"]
    spreads = ((values.quantile(0.9) - values.quantile(0.1)) / values.median()).groupby("figure").median()
    rows = [
        (f"`{figure}`", f"{spreads[figure]:.1%}", f"{flagged[figure]} of {len(SUITE['cases'])}")
        for figure in ("median_ms", "load_ms", "peak_rss_mb", "ratio")
    ]
    print_table(("figure", "from the 10th to the 90th percentile", "series flagged"), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
