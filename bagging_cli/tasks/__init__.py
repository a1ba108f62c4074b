"""Run stages of tasks on local threads or on a Dask cluster, with the same results."""
