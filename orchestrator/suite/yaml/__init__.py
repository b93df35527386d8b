"""These modules read one YAML file, and place each mistake on its line."""
