"""From YAML to a flat list of planned cases, with every mistake placed on its line."""
