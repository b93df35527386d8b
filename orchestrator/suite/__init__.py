"""These modules turn YAML into a flat list of planned cases, with every mistake placed on its line."""
