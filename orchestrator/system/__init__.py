"""These modules deal with the machine: its processes, its memory and its files."""
