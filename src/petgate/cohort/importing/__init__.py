"""From a PACS export or a table of files to pseudonymous rows of the cohort."""
