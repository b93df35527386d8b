"""These modules turn what a suite says of tensors and labels into arrays."""
