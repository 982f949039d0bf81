"""As `ndcctools.taskvine.compat`: the executor for Dask before 2024.12."""

from ndcctools.taskvine import compat

from vinecache.taskvine.dask_executor import with_cache

DaskVine = with_cache(compat.DaskVine)
DaskVineDag = compat.DaskVineDag
