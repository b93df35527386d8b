"""These modules bring a model's files to this machine, from the hub or from a build."""
