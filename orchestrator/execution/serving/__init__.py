"""A server that takes text answers through these modules, and a local reference follows what it said."""
