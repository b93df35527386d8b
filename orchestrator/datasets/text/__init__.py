"""These formats hold text, which goes through a tokenizer."""
