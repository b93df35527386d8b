"""From YAML to a flat list of resolved cases, with every mistake placed on its line."""
