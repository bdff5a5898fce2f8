"""The private names that torchada's tests of public behaviour ask for, where gpurt has the same thing."""

from gpurt.torch._wrappers import DEVICE as _original_torch_device  # noqa: F401
from gpurt.torch._wrappers import translated as _translate_device  # noqa: F401
