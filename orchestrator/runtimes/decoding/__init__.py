"""A runtime offers a decoder, which drives its model a token at a time."""
