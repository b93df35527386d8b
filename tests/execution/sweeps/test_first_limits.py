"""The limit on noise that `init` writes for a sweep."""

from types import SimpleNamespace

import pytest

from orchestrator.execution.inspection.trials import Signal
from orchestrator.session.init.first_limits import choose_sweep_checks


@pytest.mark.parametrize(("db", "worthless_db", "limit"), [(40, 0, 24), (11.7, 0, 5.7), (14, 0, 6), (20, 12, 13)])
def test_its_room_lets_nothing_worthless_in(db, worthless_db, limit):
    side = SimpleNamespace(is_float32=False, quantisation=SimpleNamespace(bits=8, products=None))
    checks = choose_sweep_checks({"y": Signal(1, 1, db, worthless_db, 1000, 0.1)}, [side])
    assert float(checks.split("min_db:")[1].strip(" }]\n")) == limit
