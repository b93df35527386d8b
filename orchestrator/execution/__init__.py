"""Runs one case inside a worker, from its plan to its findings. Start reading at `examination.py`."""
