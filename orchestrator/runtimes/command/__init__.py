"""These modules run any program as a model."""
