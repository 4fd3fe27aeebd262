"""The BOP scenewise format: its folders, records, images and models."""
