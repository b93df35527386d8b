"""Histories with known changes in them, for the benchmarks and the tests."""

import datetime
import hashlib

import numpy as np

from orchestrator.history.store import folder as stored
from orchestrator.history.store.entries import CaseEntry, RunEntry

FIRST = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)


def latencies(random, levels):
    """3% noise, and one run in thirty that is 10% to 60% slower."""
    count = len(levels)
    spikes = (random.random(count) < 1 / 30) * random.uniform(0.1, 0.6, count)
    return levels * (1 + random.normal(0, 0.03, count) + spikes)


def step(count, at, before, after):
    return np.where(np.arange(count) < at, before, after)


def commit(number):
    return hashlib.sha1(str(number).encode()).hexdigest()


def case(name, ms=None, accuracy=None, **fields):
    timings = {} if ms is None else {"median_ms": ms}
    checks = {} if accuracy is None else {"top_k on y": {"accuracy": accuracy}}
    return CaseEntry(**{"id": name, "status": "passed", "timings": timings, "checks": checks, **fields})


def add_run(folder, number, cases, cpu="one", **fields):
    """The runs start an hour apart, each on a commit of its own."""
    usual = {"key": f"run{number}", "suite": "made-up", "commit": commit(number), "scope": "whole"}
    started = FIRST + datetime.timedelta(hours=number)
    stored.add(
        folder,
        RunEntry(version=1, kind="run", started=started, environment={"cpu": cpu}, cases=cases, **usual | fields),
    )
