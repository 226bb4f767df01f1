"""Everything that talks to MLflow: runs, versions, promotion and history."""
