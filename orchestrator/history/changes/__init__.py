"""These modules work out what changed over a history's runs, and which changes still stand."""
