"""Times a model, holds the figures against their gates, and judges the outputs of calls under load."""
