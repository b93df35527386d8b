"""A side may run in another environment or on another machine. These modules start its process and talk to it."""
