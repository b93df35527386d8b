import contextlib

import pytest

from serving import save_reference
from stand_in import StandIn


@pytest.fixture
def serve(project):
    """Save the reference, and give a function that starts a stand-in."""
    save_reference(project)
    with contextlib.ExitStack() as started:
        yield lambda kind=StandIn, **ways: started.enter_context(kind(**ways))
