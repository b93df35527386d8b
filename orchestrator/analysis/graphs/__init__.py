"""`locate` and `mend` read, cut and edit ONNX graphs here. Only a worker imports these modules."""
