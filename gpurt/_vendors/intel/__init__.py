"""Intel."""
