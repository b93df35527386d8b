"""These modules carry tasks to the machines of a Dask cluster."""
