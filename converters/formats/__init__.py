"""Readers for the file formats that raw captures come in."""
