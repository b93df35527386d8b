"""The size of summary.html with 10,000 cases, and how long Chromium takes to open it, beside a one-case report."""

import json
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from timing import ORCHESTRATOR, alternately, call, print_table


def report(folder, count, failing_every):
    cases = [
        {
            "name": f"case-{i}",
            "actual": {"y": {"random": "normal", "shape": [8, 8]}},
            "expected": {"y": {"random": "normal", "seed": int(i % failing_every == 0)}},
        }
        for i in range(1, count + 1)
    ]
    (folder / "suite.yaml").write_text(json.dumps({"cases": cases}))
    call([*ORCHESTRATOR, "run", "suite.yaml", "--out", f"out-{count}-{failing_every}"], folder, (0, 1))
    return folder / f"out-{count}-{failing_every}/summary.html"


def main(folder):
    pages = {
        "1 case": report(folder, 1, 1),
        "10,000, a tenth failing": report(folder, 10_000, 10),
        "10,000, all failing": report(folder, 10_000, 1),
    }
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def opener(path):
            return lambda: (page.goto(path.as_uri()), page.wait_for_selector("#cases tbody tr"))

        seconds = alternately({title: opener(path) for title, path in pages.items()}, 5)
    rows = [(title, f"{path.stat().st_size / 1e6:.2f}", f"{seconds[title]:.2f}") for title, path in pages.items()]
    print_table(("report", "MB", "seconds to open"), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
