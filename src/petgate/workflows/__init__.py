"""The workspace, and the jobs that its pipeline runs."""
