"""Reads the files that people hand to the commands."""
