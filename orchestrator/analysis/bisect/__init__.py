"""`bisect` finds the first commit, or the first value of a variable, at which a case goes wrong."""
