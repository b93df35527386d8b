"""These modules describe and pack tensors with nothing but numpy, so a far end can use them too."""
