"""The public calls, bound to a platform or to the top level."""
