"""The IR: what each op is, how it prints, and what makes it valid."""
