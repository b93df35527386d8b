"""What comes after the verdict: where the fault is, whether a case could fail, and which tolerance is honest."""
