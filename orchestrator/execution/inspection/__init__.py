"""These kinds of work look at a model or a runtime before there is a suite."""
