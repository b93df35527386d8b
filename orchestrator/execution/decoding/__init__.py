"""A language model answers through these modules, with one call or with the one loop that drives any decoder."""
