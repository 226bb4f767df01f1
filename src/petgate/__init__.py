"""A model registry and evaluation harness for PET imaging."""

import os

__version__ = "0.1.0"

# These libraries report usage by default, and read the switch when they are imported.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DVC_NO_ANALYTICS="1", GX_ANALYTICS_ENABLED="false")
