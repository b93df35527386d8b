"""Choose an encoder-decoder's first data, and the tokens that its answers follow."""

from collections.abc import Iterator

from orchestrator.common.errors import UsageError
from orchestrator.execution.decoding.answer_rules import OPEN
from orchestrator.execution.inspection.trials import ProposeStart
from orchestrator.scheduler.pool import WorkerPool
from orchestrator.session.init.first_data import FirstData, offer_processed_data
from orchestrator.session.init.first_prompts import NEW_TOKENS, FirstPrompts, add_generate
from orchestrator.session.init.inspected_model import InspectedModel, build_init_task
from orchestrator.session.init.made_up_inputs import make_up_inputs
from orchestrator.session.init.trials import plan_sides


class FirstSources:
    """It offers what `FirstPrompts` does, for an encoder."""

    def __init__(self, models: list[InspectedModel]) -> None:
        if lone := [each.path for each in models if not each.has_an_encoder]:
            raise UsageError(f"{lone[0]} is no encoder-decoder; name the folder of its parts, or its checkpoint")
        self._models = models
        self._texts = FirstPrompts(models) if all(each.tokens for each in models) else None
        self.can_pad = self._texts.can_pad if self._texts else False

    def offer(self, pool: WorkerPool) -> Iterator[FirstData]:
        for data in self._offer_data(pool):
            plan = add_generate(data, NEW_TOKENS).keys | plan_sides(self._models, data)
            outcome = pool.perform(ProposeStart(), build_init_task(**plan))
            start = [] if outcome.findings.fault else outcome.read_result()
            yield add_generate(data, NEW_TOKENS, [0 if token == OPEN else token for token in start])

    def _offer_data(self, pool: WorkerPool) -> Iterator[FirstData]:
        if self._texts:
            yield from (data for data, _ in self._texts.offer_data(pool, may_chat=False))
            return
        yield from offer_processed_data(self._models, pool)
        model = self._models[0]
        yield FirstData.of_inputs(make_up_inputs(model.required, self._models, model.fixed_rows), [{}, {}])
