"""The files in /sys and /dev through which AMD's runtime, and gpurt's scan, find the emulated GPUs."""

import os
from pathlib import Path

from tests.support.sysroots import KFD_NODES, VENDOR_IDS, VGA, Tree

VIDEO_MEMORY = 8 << 30
# KFD's number for the architecture, and a PCI id. Only gfx90a and gfx942 run work.
CHIPS = {"gfx90a": (90010, 0x740F), "gfx942": (90402, 0x74A1), "gfx1100": (110000, 0x744C)}
PCIE, XGMI = 2, 11


def describe(root: Path, gpus: int, arch: str, links: str) -> None:
    """With `links` of "xgmi" the GPUs are peers, and with "pcie" they are not."""
    tree, joined = Tree(root), {"xgmi": True, "pcie": False}[links]
    nodes = range(1, gpus + 1)  # node 0 is the host
    tree.write("shape", f"{gpus} {VIDEO_MEMORY} {arch}\n")  # for the emulated kernel driver
    tree.node("kfd")
    tree.write("sys/module/amdgpu/initstate", "live\n")
    topology = os.path.dirname(KFD_NODES)
    tree.write(f"{topology}/generation_id", "1\n")
    _write_fields(tree, f"{topology}/system_properties", platform_oem=0, platform_id=0, platform_rev=0)

    # The host has a link only to a GPU whose memory it can map whole.
    _write_node(
        tree, 0, [(node, PCIE) for node in nodes if joined], cpu_cores_count=os.cpu_count(), simd_count=0
    )
    _write_part(tree, 0, "mem_banks/0", heap_type=0, size_in_bytes=16 << 30, width=64, mem_clk_max=3200)
    for node in nodes:
        _write_gpu(tree, node, arch, [peer for peer in nodes if joined and peer != node], joined)


def _write_gpu(tree: Tree, node: int, arch: str, peers: list[int], joined: bool) -> None:
    version, device_id = CHIPS[arch]
    index, radeon = node - 1, version >= 100000
    bus, first_simd = 0x10 + index, 0x80001000 + 0x100 * index
    address = tree.pci(VENDOR_IDS["amd"], device_id, VGA, "amdgpu", address=f"0000:{bus:02x}:00.0")
    _write_node(
        tree,
        node,
        [(0, PCIE), *((peer, XGMI) for peer in peers)],
        cpu_cores_count=0,
        simd_count=8 if radeon else 16,  # four compute units keep the runtime's own kernels small
        caches_count=2,
        simd_id_base=first_simd,
        max_waves_per_simd=16 if radeon else 8,
        lds_size_in_kb=64,
        wave_front_size=32 if radeon else 64,
        num_gws=64,  # for cooperative launches
        array_count=1,
        simd_arrays_per_engine=1,
        cu_per_simd_array=4,
        simd_per_cu=2 if radeon else 4,
        max_slots_scratch_cu=32,
        gfx_target_version=version,
        vendor_id=VENDOR_IDS["amd"],
        device_id=device_id,
        location_id=bus << 8,
        domain=0,
        drm_render_minor=tree.render_node(tree.folder(address)),
        hive_id=7 if joined else 0,
        num_sdma_engines=2,
        num_sdma_xgmi_engines=2,
        num_sdma_queues_per_engine=8,
        num_cp_queues=24,
        max_engine_clk_fcompute=1700,
        fw_version=200,
        sdma_fw_version=20,
        capability=2 << 12 | 1 << 26,  # 64-bit doorbells, and SRAM ECC
        unique_id=0xA1B2C3D4E5F60700 + index,
        num_xcc=1,
    )
    heap = 1 if joined else 2  # whether the host can map all of it
    _write_part(
        tree, node, "mem_banks/0", heap_type=heap, size_in_bytes=VIDEO_MEMORY, width=4096, mem_clk_max=1600
    )
    for level, kib in enumerate((16, 8192), 1):
        cache = {
            "processor_id_low": first_simd,
            "level": level,
            "size": kib,
            "cache_line_size": 128,
            "type": 9,
        }
        _write_part(tree, node, f"caches/{level - 1}", **cache)


def _write_node(tree: Tree, node: int, links: list[tuple[int, int]], **fields: object) -> None:
    tree.write(f"{KFD_NODES}/{node}/gpu_id", f"{999 + node if node else 0}\n")
    _write_part(tree, node, ".", mem_banks_count=1, io_links_count=len(links), **fields)
    for number, (target, kind) in enumerate(links):
        link = {"type": kind, "node_from": node, "node_to": target, "weight": 15 if kind == XGMI else 20}
        _write_part(tree, node, f"io_links/{number}", **link, max_bandwidth=50000, flags=1)


def _write_part(tree: Tree, node: int, part: str, **fields: object) -> None:
    _write_fields(tree, f"{KFD_NODES}/{node}/{part}/properties", **fields)


def _write_fields(tree: Tree, name: str, **fields: object) -> None:
    tree.write(name, "".join(f"{key} {value}\n" for key, value in fields.items()))
