"""The one form of every statement: indexed expressions, steps and operations, and their value in NumPy."""
