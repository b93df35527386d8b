"""These metrics score the boxes that a detector finds.

pycocotools can't weigh images, as a bound must, so it is only the tests' oracle.
"""
