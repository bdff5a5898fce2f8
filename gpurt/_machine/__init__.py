"""Nothing lives here: pickles that were saved by version 0.1.0 name this package."""
