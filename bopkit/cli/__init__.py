"""The command line, one module for each verb. Each imports its work late, to keep --help quick."""
