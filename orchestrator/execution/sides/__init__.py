"""A side is the model or the reference. These modules load it, feed it and take its outputs."""
