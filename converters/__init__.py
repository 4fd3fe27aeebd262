"""One module for each rig or layout. Converters only read."""
