"""Tools for looking at the passes, and for finding the one at fault."""
