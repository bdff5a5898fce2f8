from pathlib import Path

from tests.support import child


def test_every_redirected_name_and_signature_fits_torch_xpu():
    options = ["-q", "--tb=short", "--noconftest", "-p", "no:cacheprovider"]
    done = child.python("-m", "pytest", *options, Path(__file__).with_name("on_xpu.py"), timeout=600)
    assert done.returncode == 0, done.stdout[-8000:]
