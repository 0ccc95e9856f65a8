"""Looking at a target without sampling it: its modes, hard constraints and tails, and where to start."""
