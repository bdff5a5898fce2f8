"""Values, errors and checks that every layer uses."""

VERSION = "0.1.0"
# "gpurt", or a longer name where an application carries its own copy.
PACKAGE = __name__.rpartition(".")[0]
