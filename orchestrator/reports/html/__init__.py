"""These modules render the HTML pages."""
