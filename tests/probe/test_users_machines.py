"""Machines rebuilt from users' public bug reports, which are named, and others of the same kinds."""

import pytest

import gpurt
from gpurt._cli import main
from tests.support import standins
from tests.support.machines import cards, codes, compile_library, only

GTX_760, GTX_1050, GTX_1060, GT_1030, TESLA_P4, GTX_580 = 0x1187, 0x1C8D, 0x1C03, 0x1D01, 0x1BB3, 0x1080
A100, RTX_4070, RTX_5090, GB10 = 0x20B0, 0x2786, 0x2B85, 0x2E12
RX_6600, RX_6700, RX_9060, RX_9070 = (0x73FF, 100302), (0x73DF, 100301), (0x7590, 120000), (0x7550, 120001)
RAPHAEL, STRIX_HALO, LUNAR_LAKE, B580 = (0x13C0, 100306), (0x1586, 110501), 0x64A0, 0xE20B


def the_one_error(machine=None):
    [finding] = [each for each in (machine or gpurt.probe()).findings if each.severity != "info"]
    assert finding.severity == "error"
    return finding


def reasons(machine, **options):
    return "\n".join(machine.torch_wheel(**options).reasons)


# A GPU is there, and its library was not passed in.


@pytest.mark.parametrize(
    ("nodes", "library"),
    [
        ("nvidia0 nvidiactl nvidia-uvm", "libcuda"),
        ("kfd dri/renderD128", "libamdhip64"),
        ("mtgpu.0", "libmusa"),
    ],
)
def test_a_sandbox_with_a_gpus_nodes_and_no_library_is_not_healthy(tree, nodes, library, capsys):
    """google/gvisor 13060 and 14407."""
    for node in nodes.split():
        tree.node(node)
    assert library in the_one_error().cause
    assert main(["doctor"]) == 1
    assert library in gpurt.probe().torch_wheel().reasons[0]
    assert gpurt.probe(drivers=False).torch_wheel().variant is None


def test_amds_module_with_no_card_on_a_visible_bus_is_no_gpu(tree):
    tree.pci(0x8086, 0x1521, 0x020000, "igb"), tree.node("kfd")
    assert gpurt.probe().findings == ()


def test_a_render_node_of_no_known_vendor_is_worth_a_warning(tree):
    tree.node("dri/renderD128")
    assert "libze_loader" in only(gpurt.probe(), "library-missing").cause


@pytest.mark.parametrize(
    ("mark", "way"),
    [
        (".dockerenv", "NVIDIA_DRIVER_CAPABILITIES=compute"),
        ("run/.containerenv", "--device nvidia.com/gpu=all"),
        ("var/run/secrets/kubernetes.io/x", "runtime class"),
        (".singularity.d/x", "--nv"),
        (".flatpak-info", "flatpak update"),
        ("meta/snap.yaml", "opengl"),
    ],
)
def test_each_kind_of_container_is_told_how_it_gets_libcuda(tree, mark, way):
    """apptainer/singularity 5935."""
    tree.nvidia().write(mark)
    finding = the_one_error()
    assert "libcuda" in finding.cause and way in finding.remedy and "Install" not in finding.remedy


def test_amds_library_belongs_inside_the_container(tree):
    tree.amd().write(".dockerenv")
    assert the_one_error().remedy.startswith("It does not come from the host. Install ROCm")


def test_a_container_under_wsl_that_got_only_nvidias_tools(tree):
    """mudler/LocalAI 11973."""
    tree.wsl().write(".dockerenv"), tree.write("usr/bin/nvidia-smi")
    finding = the_one_error()
    assert "libcuda" in finding.cause and "list `compute` under `capabilities`" in finding.remedy


def test_wsl_names_the_libraries_and_where_they_come_from(tree):
    """docker/buildx 3295."""
    tree.wsl().write(".dockerenv")
    finding = only(gpurt.probe(), "wsl-no-gpu")
    assert "libcuda" in finding.cause and "-v /usr/lib/wsl" in finding.remedy
    tree.remove(".dockerenv").write("usr/lib/wsl/lib/nvidia-smi")
    assert "update the driver in Windows" in the_one_error().remedy


# A kernel driver that cannot drive this card.


@pytest.mark.parametrize(
    ("device", "version", "is_open", "cause", "remedy"),
    [
        (
            RTX_5090,
            "580.105.08",
            False,
            "proprietary",
            "570 or later, with the open",
        ),  # HyDE-Project/HyDE 532
        (
            GB10,
            "580.173.02",
            False,
            "proprietary",
            "open kernel module",
        ),  # Start9Labs/start-technologies 3693
        (TESLA_P4, "580.178.04", True, "open", "proprietary"),  # zzzhouuu/truenas-nvidia-drivers 20
        (RTX_5090, "550.144.03", True, "550 is too old", "570 or later"),
        (GTX_1060, "590.48.01", False, "590 no longer", "580, the last"),
    ],
)
@pytest.mark.parametrize("is_bound", [True, False])
def test_a_module_that_cannot_drive_the_card_is_named_with_the_one_that_can(
    tree, install, device, version, is_open, cause, remedy, is_bound
):
    tree.nvidia(device, version=version, open_module=is_open)
    if not is_bound:
        tree.remove(f"{tree.folder(tree.addresses[0])}/driver", "proc/driver/nvidia/gpus")
    install("cuda", 0)
    machine = gpurt.probe()
    finding = the_one_error(machine)
    assert (finding.code, machine.gpus[0].usable) == ("wrong-kernel-driver", False)
    assert cause in finding.cause and remedy in finding.remedy and "Secure Boot" not in finding.remedy
    assert remedy in machine.torch_wheel().reasons[0]


@pytest.mark.parametrize(
    ("device", "driver", "remedy"),
    [
        (GTX_1050, None, "580, the last branch"),  # NixOS/nixos-hardware 1828
        (GT_1030, None, "proprietary kernel module"),  # negativo17/nvidia-driver 158
        (GTX_760, "nouveau", "470, the last branch"),  # ProtonVPN/proton-vpn-gtk-app 168
        (GTX_580, None, "390, the last branch"),
        (RTX_5090, "nouveau", "open kernel module"),
    ],
)
def test_a_module_that_refused_to_load_leaves_the_cards_own_need(tree, install, device, driver, remedy):
    tree.nvidia(device, driver=driver)
    install("cuda", start_error=999)
    assert remedy in the_one_error().remedy


def test_advice_for_one_card_that_would_stop_the_other_says_so(tree):
    tree.nvidia(GTX_1060).nvidia(RTX_5090)
    assert "you must choose" in the_one_error(gpurt.probe(drivers=False)).remedy


def test_an_old_rocm_that_sees_no_card_is_nothing_against_a_build_that_brings_its_own(tree, install):
    tree.amd(*RX_9070)
    install("hip", 0)
    assert "cannot be used" not in reasons(gpurt.probe())


def test_a_kernel_that_is_older_than_the_card(tree):
    """Apress/data-parallel-CPP 144."""
    tree.intel(B580, driver=None).amd(*RX_9070, driver=None)
    amd, intel = gpurt.probe().findings
    assert "Linux 6.8 is too old" in intel.cause and "6.12 or later" in intel.remedy and "6.14" in amd.remedy
    tree.write("proc/sys/kernel/osrelease", "6.17.0-35-generic\n")
    assert all("dmesg" in finding.remedy for finding in gpurt.probe().findings)
    tree.write("proc/cmdline", "quiet nomodeset\n")
    assert all("nomodeset" in finding.remedy for finding in gpurt.probe().findings)


def test_a_card_that_no_driver_would_help_is_not_sent_to_install_one(tree):
    tree.amd(0x6779, driver="radeon")
    assert the_one_error().remedy.startswith("No driver will help")


# The wheel overlooks what the user set.


def test_the_wheel_is_for_the_platform_that_the_user_chose(tree, monkeypatch):
    """unslothai/unsloth 10450."""
    tree.nvidia(GTX_1060).amd(*RX_9070)
    for forced, variant in {
        "hip": "rocm7.2",
        "cuda": "cu126",
        "cpu": "cpu",
        "xpu": None,
        "tpu": "cu126",
    }.items():
        monkeypatch.setenv("GPURT_PLATFORM", forced)
        saved = gpurt.probe(drivers=False).to_json()
        monkeypatch.setenv("GPURT_PLATFORM", "musa")  # only the report counts
        wheel = gpurt.Machine.from_json(saved).torch_wheel("2.13")
        assert wheel.variant == variant and f"GPURT_PLATFORM={forced!r}" in wheel.reasons[0]


@pytest.mark.parametrize(
    ("card", "value", "variant", "words"),
    [
        (RX_6700, "10.3.0", "rocm7.2", "keep it set"),  # ROCm/legacy-rocm-build 1756 and 2720
        (RX_6700, "11.0.0", "cpu", "cannot run gfx1100's code"),
        (RX_6700, "gfx1030", "cpu", "malformed"),
        ((0x731F, 100100), "10.3.0", "cpu", "cannot run gfx1030's code"),
        (STRIX_HALO, "12.0.1", "rocm7.2", "cannot run gfx1201's code"),  # ROCm/legacy-rocm-build 5696
    ],
)
def test_the_wheel_follows_an_override_that_can_work_and_names_one_that_cannot(
    tree, monkeypatch, card, value, variant, words
):
    tree.amd(*card)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", value)
    wheel = gpurt.Machine.from_json(gpurt.probe(drivers=False).to_json()).torch_wheel("2.13")
    [reason] = [reason for reason in wheel.reasons if reason.startswith("HSA_OVERRIDE_GFX_VERSION")]
    assert wheel.variant == variant and words in reason


def test_an_override_for_one_card_that_breaks_the_other(tree, install, monkeypatch):
    """ROCm/legacy-rocm-build 5069."""
    addresses = tree.amd(*RX_9060).amd(*RX_6600).addresses
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    finding = only(gpurt.probe(drivers=False), "arch-override")
    assert "to gfx1200, which cannot" in finding.cause and "HSA_OVERRIDE_GFX_VERSION_N" in finding.remedy
    monkeypatch.delenv("HSA_OVERRIDE_GFX_VERSION")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION_2", "10.3.0")
    archs = zip(("gfx1200", "gfx1030"), addresses, strict=True)
    install("hip", [standins.gpu("hip", 0, arch=arch, pci_bus_id=address) for arch, address in archs])
    assert "has code for gfx1200 and gfx1030" in reasons(gpurt.probe())


# The wheel and the device choice disagree.


def test_an_integrated_gpu_that_comes_first_is_to_be_hidden(tree, install, monkeypatch):
    """ROCm/TheRock 3392."""
    addresses = tree.amd(*RAPHAEL).amd(*RX_9070).addresses
    assert "may be device 0, and the build is not chosen for it: hide it with HIP_VISIBLE" in reasons(
        gpurt.probe()
    )
    install("hip", cards("hip", addresses))
    assert "is device 0" in reasons(gpurt.probe()) and "`export HIP_VISIBLE_DEVICES=1`" in reasons(
        gpurt.probe()
    )
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert "VISIBLE" not in reasons(gpurt.probe())


def test_a_wheel_for_another_platform_than_gpurt_selects_says_how_to_make_them_agree(
    tree, install, monkeypatch
):
    addresses = tree.amd(*RAPHAEL).intel(B580, driver="xe").addresses
    install("hip", cards("hip", addresses[:1]))
    assert "would select hip here: run `export GPURT_PLATFORM=xpu`" in reasons(gpurt.probe())
    monkeypatch.setenv("GPURT_PLATFORM", "xpu")
    assert "would select" not in reasons(gpurt.probe())


@pytest.mark.parametrize("fault", ["no driver", "no library", "error", "crash"])
def test_a_broken_card_beside_an_integrated_gpu_comes_first(tree, install, fault, capsys):
    tree.intel(LUNAR_LAKE, driver="xe").nvidia(RTX_4070, driver=None if fault == "no driver" else "nvidia")
    if fault in ("error", "crash"):
        install("cuda", start_error=803, start_crash=fault == "crash")
    remedy = the_one_error().remedy
    assert main(["wheel"]) == 0
    out, err = capsys.readouterr()
    assert out.endswith("/xpu\n") == (fault == "no driver")
    assert "NVIDIA" in err.splitlines()[0] and remedy in err.splitlines()[0]


# A true cause buried under false ones.


def test_a_mismatch_stands_alone_if_it_explains_the_status_and_steps_back_if_not(tree, tmp_path, monkeypatch):
    tree.nvidia().remove("dev/nvidia-uvm")
    for status, code in {803: "version-mismatch", 802: "driver-error"}.items():
        source = f"int cuInit() {{ return {status}; }}"
        monkeypatch.setenv(
            "GPURT_CUDA_LIBRARY", str(compile_library(tmp_path / "libcuda.so.575.57.08", source))
        )
        assert the_one_error().code == code


def test_a_missing_node_or_a_bad_variable_is_not_followed_by_guesses(tree, install, monkeypatch):
    tree.nvidia().remove("dev/nvidia-uvm")
    install("cuda", start_error=999)
    assert the_one_error().code == "node-missing"
    tree.remove("dev/nvidiactl")
    assert "nvidiactl" in the_one_error().cause
    tree.remove("sys/bus/pci/devices", "proc/driver", "dev").amd()
    monkeypatch.setenv("GPURT_CUDA_LIBRARY", "")
    install("hip", 0)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "gfx1100")
    assert the_one_error().code == "bad-variable"


def test_the_cards_that_a_container_was_not_given_are_no_error(tree, install):
    tree.nvidia(count=2).nvidia(driver="vfio-pci").amd().intel().write(".dockerenv")
    tree.remove("dev/nvidia1", "dev/kfd", "dev/dri")
    install("cuda", cards("cuda", tree.addresses[:1]))
    assert codes(gpurt.probe()) == codes(gpurt.probe(), "info") != []
    install("cuda", start_error=802)
    assert "fabricmanager" in the_one_error().remedy


def test_a_container_with_no_gpu_is_an_error_unless_it_asked_for_none(tree, monkeypatch):
    tree.nvidia().remove("dev").write(".dockerenv")
    assert "--gpus all" in the_one_error().remedy
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", "none")
    assert main(["doctor"]) == 0


def test_mig_is_why_two_cards_show_as_one_device(tree, install):
    """pytorch/pytorch 102715."""
    address = tree.nvidia(A100, count=2).addresses[0]
    install("cuda", [standins.gpu("cuda", 0, name=b"NVIDIA A100-SXM4-40GB MIG 1g.5gb", pci_bus_id=address)])
    machine = gpurt.probe()
    assert codes(machine) == codes(machine, "info") == ["mig-mode"]
    assert machine.gpus[0].total_memory is None  # an instance's is not the card's


def test_mig_is_why_a_card_whose_instances_are_out_of_reach_shows_no_device(tree, install):
    tree.nvidia(A100).write("proc/driver/nvidia/capabilities/gpu0/mig/gi1/access")
    install("cuda", 0)
    assert the_one_error().code == "mig-mode"


@pytest.mark.parametrize(("mode", "code"), [(1, "mig-mode"), (0, "driver-sees-none")])
def test_mig_with_no_instance_is_learned_from_nvml(tree, tmp_path, monkeypatch, mode, code):
    """wilicc/gpu-burn 36."""
    tree.nvidia(A100).write("proc/driver/nvidia/capabilities/gpu0/mig/.keep")
    nvml = f"""
        int nvmlInitWithFlags() {{ return 0; }}
        int nvmlDeviceGetCount_v2(unsigned *count) {{ return *count = 1, 0; }}
        int nvmlDeviceGetHandleByIndex_v2() {{ return 0; }}
        int nvmlDeviceGetMigMode(void *card, unsigned *now, unsigned *next) {{ return *now = {mode}, 0; }}
    """
    compile_library(tmp_path / "libnvidia-ml.so.1", nvml)
    cuda = compile_library(tmp_path / "libcuda.so.1", "int cuInit() { return 100; }")
    monkeypatch.setenv("GPURT_CUDA_LIBRARY", str(cuda))
    assert the_one_error().code == code
