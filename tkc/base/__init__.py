"""What every layer shares: the chips, data formats, errors, schedules and files."""
