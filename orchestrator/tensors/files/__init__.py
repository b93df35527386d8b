"""These modules read and write the files that hold tensors, numbers and lines of text."""
