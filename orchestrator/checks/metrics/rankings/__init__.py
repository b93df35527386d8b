"""These metrics judge the order in which a side puts a sample's candidates.

They are our own, since a bound needs each query's figure with and without its ties. pytrec_eval is the tests' oracle.
"""
