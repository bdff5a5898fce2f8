"""gpurt on other systems than the one that runs the tests: Windows under Wine, and Arm under qemu."""
