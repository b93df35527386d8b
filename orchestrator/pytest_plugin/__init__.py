"""Make each case of a suite a pytest test. pytest imports this at every start, so the rest loads only if needed."""

from __future__ import annotations  # An old pytest lacks these types, and must still start.

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("orchestrator")
    group.addoption("--orchestrator-suite", action="append", metavar="SUITE", help="Also run this suite's cases.")
    group.addoption("--orchestrator-var", action="append", metavar="NAME=VALUE", help="Set one of the suite's vars.")
    group.addoption("--orchestrator-strict", action="store_true", help="Fail on warnings that the suite doesn't allow.")
    parser.addini("orchestrator_suites", "Suites whose cases are tests.", type="args")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.orchestrator_suite or config.getini("orchestrator_suites"):
        from orchestrator.pytest_plugin.collection import register

        register(config)
    elif config.option.orchestrator_var or config.option.orchestrator_strict:
        raise pytest.UsageError("--orchestrator-var and --orchestrator-strict need --orchestrator-suite")
