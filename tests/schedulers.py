"""A Dask scheduler on loopback, to be reached by its address."""

import dask
from distributed import LocalCluster

from petgate.workflows.cluster import NO_DASHBOARD, SETTINGS


def in_this_process(**options):
    """Its workers are threads here, which spares starting processes. Work still travels by TCP."""
    with dask.config.set(SETTINGS):
        return LocalCluster(
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=dict(NO_DASHBOARD),
            **options,
        )
