"""These decoders drive the models that runtimes load, a token at a time."""
