"""How a side answers a batch is chosen once for a case. This is the protocol, and its plainest form."""
