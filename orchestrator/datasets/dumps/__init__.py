"""These formats are the inputs and outputs that other tools save."""
