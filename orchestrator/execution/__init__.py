"""One case inside a worker, from its plan to its findings: feed, infer, compare, time."""
