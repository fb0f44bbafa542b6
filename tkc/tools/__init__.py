"""The `tkc` command, and what it does besides compiling and running."""
