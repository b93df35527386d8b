"""A side's model runs in the worker, or at a far end that the worker keeps for the cases that share it."""
