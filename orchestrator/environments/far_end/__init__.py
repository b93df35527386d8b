"""A far end is the process in which a side runs away from the worker. This is its code."""
