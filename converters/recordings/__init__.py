"""Reading the folders and files that scanning apps and reconstruction tools leave, with a module for each."""
