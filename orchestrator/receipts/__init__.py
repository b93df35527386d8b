"""These modules learn all that a case or a build reads, and tell later whether any of it has changed."""
