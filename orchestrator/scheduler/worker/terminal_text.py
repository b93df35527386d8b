"""Turn what a program wrote for a terminal into the text that the terminal would show."""

import re

# These are colours and moves of the cursor, titles and links, and choices of a character set.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-Z])")


def to_plain_text(printed: str) -> str:
    """Drop escape codes. Of a line that was drawn again and again, as a progress bar is, keep the last state."""
    lines = _ESCAPES.sub("", printed).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
