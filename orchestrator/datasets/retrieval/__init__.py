"""These modules read queries, the documents that they search, and the judgements of which are relevant."""
