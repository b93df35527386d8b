"""These modules go from the tensors that differ to the node that is to blame."""
