"""A side answers a query by embedding it, and searching the documents that a side has embedded."""
