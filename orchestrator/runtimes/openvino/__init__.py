"""These modules run models on OpenVINO."""
