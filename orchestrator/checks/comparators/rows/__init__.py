"""These comparators judge whole rows or tensors."""
