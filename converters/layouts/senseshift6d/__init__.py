"""SenseShift6D as it is published, and any tree like it."""
