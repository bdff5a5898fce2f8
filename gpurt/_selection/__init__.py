"""Choosing a platform and a device. Nothing here starts a driver in the caller: a child counts devices."""
