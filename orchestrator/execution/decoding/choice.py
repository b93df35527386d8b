"""Chooses how a case's sides answer, and what their outputs stand for. Nothing else asks whether a case generates."""

from collections.abc import Sequence

from orchestrator.execution.answering.answerer import Answerer
from orchestrator.execution.answering.one_call import OneCall
from orchestrator.execution.decoding.answerer import Decoding
from orchestrator.execution.decoding.generated_roles import GeneratedRoles
from orchestrator.execution.decoding.language_call import LanguageCall
from orchestrator.execution.outputs.roles import NO_ROLES, Roles
from orchestrator.execution.sides.side import Side
from orchestrator.plan.plans import Plan


def choose_answerer(plan: Plan, sides: Sequence[Side]) -> type[Answerer]:
    if plan.generate:
        return Decoding
    has_a_decoder = any(side.runtime.takes_only_tokens or side.feed.cache.names for side in sides)
    return LanguageCall if plan.models_language or has_a_decoder else OneCall


def choose_roles(plan: Plan) -> Roles:
    if plan.generate:
        return GeneratedRoles.of(plan.generate, is_led=bool(plan.model and plan.reference))
    # Nobody predicts every next token, so a running text's labels don't call for `top_k`.
    return Roles(advised_metric="perplexity") if plan.models_language else NO_ROLES
