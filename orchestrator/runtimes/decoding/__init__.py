"""These modules say what a runtime must do for a model that generates text."""
