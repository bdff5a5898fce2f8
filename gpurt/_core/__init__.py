"""Values, errors and checks that every layer uses."""
