"""Runs every example in the docs, a page at a time, in a folder of its own."""

import os
import re
import shlex
import subprocess
import sys
from typing import get_args

import pytest
import typer

from orchestrator.checks.base import COMPARATORS
from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.cli import app
from orchestrator.common.notices import Code
from orchestrator.datasets.formats import AnyDataset
from orchestrator.plan.keys import CASE_KEYS, BenchmarkSpec
from orchestrator.plan.side_keys import EnvironmentSpec
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.suite.suite_file import TOP_KEYS

from project import ROOT
from real_servers import require_llama_server, save_smol_lm

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r'(?:<!-- run by (\S+) -->\n)?^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
# It needs no shell, and a guide starts it cold, so the reference may run it in this process.
PLAIN_COMMAND = re.compile(
    r"orchestrator (run|list|report|validate|init|record|locate|audit|calibrate) ([\w ./=:,-]|'[^']*')+"
)


def run_line(line, project):
    command, _, code = line.partition("# exits ")
    if not project.is_cold and PLAIN_COMMAND.fullmatch(command) and not (project / ".site").exists():
        done = project.cli(*shlex.split(command)[1:])
        assert done.code == int(code or 0), f"{line}\n{done.stdout}{done.stderr}"
        return
    # What an example installs goes into a folder of the page's own.
    site = str(project / ".site")
    env = {**os.environ, "PYTHONPATH": site, "PIP_TARGET": site, "PIP_NO_BUILD_ISOLATION": "0", "PIP_NO_INDEX": "1"}
    done = subprocess.run(line, shell=True, cwd=project.root, env=env, capture_output=True, text=True)
    assert done.returncode == int(code or 0), f"{line}\n{done.stdout}{done.stderr}"


WITH_EXAMPLES = [page for page in PAGES if "```" in page.read_text()]


@pytest.mark.grid("analysis.md", "checks.md", "concepts.md", "metrics.md", "verdicts.md")
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples(project, page):
    if page.name == "served-model.md":
        require_llama_server()
        save_smol_lm(project / "model.gguf")
    if page.parent.name != "reference" and page.name != "concepts.md":
        project = project.cold()
    unused = []
    for elsewhere, language, title, text in BLOCK.findall(page.read_text()):
        if elsewhere:
            assert page.name in (ROOT / elsewhere).read_text()
        elif title:
            (project / title).parent.mkdir(exist_ok=True)
            (project / title).write_text(text)
            unused.append(title)
        elif language == "python":
            subprocess.run([sys.executable, "-c", text], check=True)
        else:
            assert language == "sh", f"nothing runs this block:\n{text}"
            unused.clear()
            for line in text.splitlines():
                run_line(line, project)
    assert not unused


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_reference_is_complete():
    commands = typer.main.get_command(app).commands
    flags = [flag for command in commands.values() for each in command.params for flag in each.opts if flag[0] == "-"]

    def with_options(registry, names):
        return [word for name in names for word in (name, *registry[name].Options.model_fields)]

    metrics = {name for name in COMPARATORS.names() if issubclass(COMPARATORS[name], TaskMetric)}
    served = {name for name in RUNTIMES.names() if RUNTIMES[name].is_served}

    wanted = {
        "commands": [*commands, *flags],
        "suites": [*TOP_KEYS, *CASE_KEYS],
        "verdicts": list(Code),
        "checks": with_options(COMPARATORS, set(COMPARATORS.names()) - metrics),
        "metrics": with_options(COMPARATORS, metrics),
        "data retrieval": [key for kind in get_args(get_args(AnyDataset)[0]) for key in kind.model_fields],
        "runtimes": with_options(RUNTIMES, set(RUNTIMES.names()) - served),
        "servers": with_options(RUNTIMES, served),
        "environments": EnvironmentSpec.model_fields,
        "speed": BenchmarkSpec.model_fields,
    }
    for page, names in wanted.items():
        text = "".join((ROOT / f"docs/reference/{each}.md").read_text() for each in page.split())
        assert not [name for name in names if not re.search(rf"`{name}\b", text)], page


def test_the_architecture_names_only_files_and_classes_that_exist():
    package, page = ROOT / "orchestrator", (ROOT / "docs/architecture.md").read_text()
    source = "".join(file.read_text() for file in package.rglob("*.py"))
    paths = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", page)
    assert paths
    assert [path for path in paths if not ((package / path).exists() or (ROOT / path).exists())] == []
    assert [name for name in re.findall(r"`([A-Z][a-z]\w+)`", page) if not re.search(rf"class {name}\b", source)] == []
