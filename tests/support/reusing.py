"""Helps to see what `--reuse` runs."""

import re


def reuse(project, cases, *words, **how):
    return project.run(cases, "--reuse", "-j", 1, *words, **how)


def outcomes(run):
    """Map each id to `reused`, or else to how it ended."""
    return {name: "reused" if run[name].get("reused") else end for name, end in run.ends.items()}


def notes(run, name):
    return "\n".join(run[name].get("notes", []))


def write_model(project, gain, *, setup="", name="code.py"):
    """Write `f`, which multiplies its input by the expression `gain`."""
    imports = "import ctypes, functools, glob, importlib, os, pathlib, socket, subprocess, sys\nimport numpy as np"
    project.write(
        name, f"{imports}\nHERE = pathlib.Path(__file__).parent\n{setup}\ndef f(x): return x * float({gain})\n"
    )


def list_printed(run, name):
    return re.findall(r"\w+", run.log(name)) if "log.txt" in run[name].get("files", ()) else []
