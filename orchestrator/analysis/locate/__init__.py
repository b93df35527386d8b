"""`locate` pairs the tensors of two runs, by name or by value, and feeds each node the reference's inputs."""
