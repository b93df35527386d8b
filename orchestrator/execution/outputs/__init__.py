"""These modules take what the sides gave, work out its layout, and pair it up for the checks."""
