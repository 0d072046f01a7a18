"""The device "tenon", on which ops are recorded, and run as whole programs when a value is needed."""
