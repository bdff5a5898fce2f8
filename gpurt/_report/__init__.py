"""The description of a machine, its JSON, and the choice of a build for it."""
