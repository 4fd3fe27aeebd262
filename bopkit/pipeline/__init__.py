"""The commands as functions, and the executor that runs their tasks."""
