"""One case from start to verdict, inside a worker: feed, infer, compare, time."""
