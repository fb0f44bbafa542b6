"""Self-tests for a first run on a card. docs/doctor.md is their manual."""
