"""A fit, and what it can be asked. It may go back to its model, which a saved fit carries with it."""
