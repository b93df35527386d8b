"""These modules find which of the reference's tensors goes with each of the model's."""
