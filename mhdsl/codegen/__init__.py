"""From lowered steps to a Python module, and from that module to a target."""
