import itertools

from orchestrator.common.wording import matches_glob
from orchestrator.plan.globs import Globs


def test_indexed_globs_match_as_each_would_alone():
    globs, names = (["".join(x) for n in range(4) for x in itertools.product(of, repeat=n)] for of in ("ab[*?", "ab[*"))
    index = Globs([*globs, None])
    for name in names:
        assert index.match(name) == [*(i for i, x in enumerate(globs) if matches_glob(name, x)), len(globs)]
