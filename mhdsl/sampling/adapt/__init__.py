"""Warm-up: the stages that improve a plan, and the order in which they come."""
