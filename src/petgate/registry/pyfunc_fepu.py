"""MLflow's loader of a FEPU model. Stored models name this module: never rename it."""

from petgate.registry.deployment import Pyfunc

_load_pyfunc = Pyfunc
