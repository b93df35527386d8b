"""How often the 95% bounds on a language model are wrong, where some windows of a text are far harder than others."""

import numpy as np

import orchestrator

from timing import print_table

TOKENS, VOCABULARY, TRIALS = 64, 8, 400


def windows(random, count, spread):
    """The model is the reference with noise, whose size varies from window to window and from token to token."""
    shape = count, TOKENS, VOCABULARY
    reference = random.normal(size=shape) * random.uniform(1, 3, (count, 1, 1))
    size = 0.1 * random.lognormal(0, spread, (count, 1, 1)) * random.lognormal(0, 0.5, (count, TOKENS, 1))
    labels = (reference + random.gumbel(size=shape)).argmax(axis=2)
    return reference + size * random.normal(size=shape), reference, labels


def figures(model, reference, labels, **options):
    kl = orchestrator.compare(model, reference, "kl", max_mean=1, **options)
    return (
        kl.metrics
        | orchestrator.compare(model, reference, "perplexity", labels=labels, max_relative=2, **options).metrics
    )


def row(count, spread):
    random = np.random.default_rng(0)
    truth = figures(*windows(random, 40_000, spread))
    drawn = [figures(*windows(random, count, spread), confidence=0.95) for _ in range(TRIALS)]
    wrong = [
        np.mean([each[f"{name}_bound"] < truth[name] for each in drawn]) for name in ("mean_kl", "value", "relative")
    ]
    return count, spread, *(f"{share:.1%}" for share in wrong)


header = "windows", "spread", "`mean_kl`", "perplexity's `value`", "perplexity's `relative`"
print_table(header, (row(count, spread) for spread in (0.2, 0.6) for count in (5, 20, 100)))
