"""These modules record a case's outputs, so that later runs can expect them."""
