"""These modules run PyTorch modules and the checkpoints of transformers."""
