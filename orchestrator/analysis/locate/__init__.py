"""`locate` matches the tensors of two runs by name, and feeds each node the reference's inputs."""
