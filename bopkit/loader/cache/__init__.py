"""What later epochs need of each view, kept on the local disk in a form that is quick to read."""
