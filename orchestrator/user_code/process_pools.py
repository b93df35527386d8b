"""joblib keeps its processes from call to call, with the modules that they imported first. So each file has its own."""

import sys

_MODULES = "joblib.externals.loky.reusable_executor", "loky.reusable_executor"
_STATE = "_executor", "_executor_kwargs"


class ProcessPools:
    def __init__(self) -> None:
        self._kept: dict[str, dict[str, object]] = {}

    def take_out(self) -> None:
        for name in _MODULES:
            if module := sys.modules.get(name):
                self._kept[name] = {key: getattr(module, key, None) for key in _STATE}
                vars(module).update(dict.fromkeys(_STATE))

    def put_in(self) -> None:
        for name, state in self._kept.items():
            if module := sys.modules.get(name):
                vars(module).update(state)
