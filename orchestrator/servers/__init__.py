"""These runtimes reach a model through a server, over HTTP, and may start that server."""
