"""A process in another environment or on another machine: how a worker starts it, and what runs there."""
