"""These metrics judge the order in which a side puts a sample's candidates."""
