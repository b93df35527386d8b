"""These modules run models on LiteRT."""
