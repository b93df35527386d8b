"""These are the types with which a suite describes a value, a path and a tensor."""
