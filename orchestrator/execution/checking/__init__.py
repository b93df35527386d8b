"""Applies a case's checks to its outputs, and tries whether worthless outputs would pass them too."""
