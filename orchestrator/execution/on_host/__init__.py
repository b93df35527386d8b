"""These modules run where the model does, which may be a far end."""
