"""Emulated cards under the vendors' own, unchanged libraries. README.md says how to use one."""
