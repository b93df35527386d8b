"""Past these limits, a suite is refused before it can use up the machine."""

FILE_BYTES = 16 * 2**20
DEPTH = 64
NODES = 5_000_000
CASES = 200_000
