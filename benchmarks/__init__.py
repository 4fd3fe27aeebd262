"""Timings beside the tools that people use today. See docs/performance.md."""
