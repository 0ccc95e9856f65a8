"""Names, shapes, supports and dependency order: from a tree and its data to a checked model."""
