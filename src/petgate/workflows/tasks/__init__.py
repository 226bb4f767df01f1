"""The kinds of model, each behind the one interface that the pipeline and the commands use."""
