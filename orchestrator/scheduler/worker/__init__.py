"""A worker is the process that runs cases, and a slot is the parent's hold on it."""
