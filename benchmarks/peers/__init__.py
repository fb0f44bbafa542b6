"""Other people's plans, written as tkc schedules, so that they can be timed in the same model as our own."""
