"""A check holds an output against what is expected of it. Its mode is a comparator, a metric or `generation`."""
