"""These modules look after the folder that a run writes to."""
