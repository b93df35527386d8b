"""Each command has a module that parses its arguments, calls the work and prints the result."""
