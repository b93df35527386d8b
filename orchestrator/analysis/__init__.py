"""The analyses ask where a fault is, whether a case could fail, and which tolerance is honest."""
