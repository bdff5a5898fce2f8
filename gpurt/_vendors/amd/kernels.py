"""How HIP's kernels differ from CUDA's."""

from __future__ import annotations

from typing import Any

from ..._backend.kernels import Launch
from ..._core.errors import NotSupportedError
from ..cuda_like.kernels import CudaLikeKernel

hipDeviceAttributeCooperativeLaunch = 10


class HipKernel(CudaLikeKernel):
    no_size_function = ()

    def cooperative_launcher(self) -> Launch:
        driver = self.execution.driver
        if not driver.attribute(hipDeviceAttributeCooperativeLaunch, self.device.index):
            raise self.lacks("cooperative", "the GPU or its firmware has no barrier for a whole grid")
        launch = super().cooperative_launcher()
        return launch if (driver.api_version() or ()) >= (7, 2) else self._launch_outside_a_capture

    def _launch_outside_a_capture(self, *launch: Any) -> None:
        """An older HIP would run the kernel at once, and leave it out of the graph."""
        if self.execution.is_capturing(launch[-1]):
            raise NotSupportedError("a cooperative launch cannot be captured before HIP 7.2: make it outside")
        self.launch_cooperative(*launch)
