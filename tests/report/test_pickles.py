"""Pickles that version 0.1.0 wrote. released.pickle holds `expected()`'s values and then its errors."""

import pickle
from pathlib import Path

import gpurt
from tests.support.machines import SAVED_REPORT


def expected():
    machine = gpurt.Machine.from_json(SAVED_REPORT.read_text())
    values = [machine, gpurt.DeviceSpec("hip", 1), gpurt.Properties("cuda", 0, "H100", arch="sm_90")]
    plain = (
        gpurt.Error,
        gpurt.NotAvailableError,
        gpurt.InvalidDeviceError,
        gpurt.NotSupportedError,
        gpurt.ForkError,
    )
    coded = (gpurt.DriverError, gpurt.OutOfMemoryError)
    return values, [kind("why") for kind in plain] + [
        kind("why", "cuda", "cuInit", 2, "OOM") for kind in coded
    ]


def test_they_still_load():
    values, errors = pickle.loads(Path(__file__).with_name("released.pickle").read_bytes())
    new_values, new_errors = expected()
    assert values == new_values and list(map(hash, values)) == list(map(hash, new_values))
    assert values[0].to_json() == new_values[0].to_json()
    assert [(type(e), e.args, vars(e)) for e in errors] == [(type(e), e.args, vars(e)) for e in new_errors]
