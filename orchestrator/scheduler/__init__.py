"""Which case runs where and when, in workers that may do anything."""
