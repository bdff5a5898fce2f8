# An installed gpurt offers the fixture through its entry point; a checkout does not.
from gpurt._pytest_plugin import simulated_gpu as simulated_gpu
