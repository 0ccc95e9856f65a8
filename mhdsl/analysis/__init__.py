"""What can be proved of a joint density without sampling it."""
