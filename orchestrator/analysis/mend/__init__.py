"""`mend` puts as little as it can of a quantised or float16 graph back in float, until its case passes."""
