"""The version of the package, and of the files it writes."""

VERSION = "0.1.0"
FORMAT_VERSION = 1
