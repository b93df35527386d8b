"""Tensors, datasets and models as users have them: files, generators, the hub and the build cache."""
