"""CUDA_VISIBLE_DEVICES, as NVIDIA's driver reads it."""

from collections.abc import Sequence

from ..._backend.masks import Mask, Masks, integer


class CudaMask(Mask):
    def number(self, entry: str) -> int | None:
        """Letters after the index are ignored."""
        end = int(entry[:1] in ("+", "-"))
        while entry[end : end + 1].isdigit():
            end += 1
        return integer(entry[:end])

    def named(self, entry: str, uuids: Sequence[str | None]) -> list[int]:
        kind, start = entry[:4], entry[4:].lower()
        if kind not in ("GPU-", "MIG-") or not start:
            return []
        return [index for index, uuid in enumerate(uuids) if uuid and uuid.startswith(start)]

    def usable_entries(self) -> list[str]:
        """The first entry decides between indices and UUIDs, and one of the other kind ends the list."""
        entries = self.entries()
        by_uuid = [self.number(entry) is None for entry in entries]
        return entries[: by_uuid.index(not by_uuid[0])] if len(set(by_uuid)) > 1 else entries


class CudaMasks(Masks):
    variables = ("CUDA_VISIBLE_DEVICES",)
    mask = CudaMask
    numbering = ("CUDA_DEVICE_ORDER",)
    hiding_all = ("CUDA_VISIBLE_DEVICES", "-1")
