"""Images, meshes and tables to and from their files."""
