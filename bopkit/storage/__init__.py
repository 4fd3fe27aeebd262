"""Files that are whole or absent, and the journal that lets a run continue."""
