"""Puts a server under load with the case's own samples, and judges every answer."""
