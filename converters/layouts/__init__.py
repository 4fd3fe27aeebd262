"""Importers of other projects' layouts."""
