"""These modules resolve a case once, into the plan that is all that execution reads."""
