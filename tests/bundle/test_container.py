"""Test the bundle file format and its validation on load."""

import functools
import io
import operator
import os
import pickle
import zlib
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pytest
from helpers import PENGUINS, repack_bundle, run_cli, unpack_bundle, write_file

from bagging_cli import BaggingError
from bagging_cli.bundle.container import read_container, write_container
from bagging_cli.bundle.model import load_model, save_model


class UnsafePayload:
    """An object that creates the directory "executed" when it is unpickled."""

    def __reduce__(self):
        return os.mkdir, ("executed",)


def test_bundle_equals_joblib_dump_of_builtin_values(penguin_model):
    container_fields, buffer = joblib.load(penguin_model), io.BytesIO()
    assert [type(value) for value in container_fields.values()] == [int, str, bytes, int]
    joblib.dump(container_fields, buffer, protocol=4)
    assert buffer.getvalue() == penguin_model.read_bytes()


@pytest.mark.parametrize("manifest_size", [10, 70_000])
@pytest.mark.parametrize("byte_count", [16, 300, 65_535, 65_536, 65_537, 200_000])
def test_chunked_container_equals_pickle_of_joined_arrays(rng, manifest_size, byte_count):
    manifest, array_bytes, file = "m" * manifest_size, rng.bytes(byte_count), io.BytesIO()
    write_container(manifest, [memoryview(array_bytes[:7]), memoryview(array_bytes[7:])], file)
    checksum = zlib.crc32(manifest.encode() + array_bytes)
    fields = {"format": 3, "manifest": manifest, "arrays": array_bytes, "checksum": checksum}
    assert file.getvalue() == pickle.dumps(fields, 4)
    assert read_container(io.BytesIO(file.getvalue()), "m") == (3, manifest, array_bytes)


def test_manifest_value_of_non_json_type_is_not_saved(penguin_model):
    model, file = load_model(str(penguin_model)), io.BytesIO()
    model = replace(model, manifest=replace(model.manifest, row_count=np.int64(332)))
    with pytest.raises(BaggingError, match="not saved"):
        save_model(model, file)
    assert not file.getvalue()


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz"])
def test_compressed_bundle_loads(suffix):
    path = Path(f"m.{suffix}")
    run_cli("train", PENGUINS, "-t", "species", "-o", path)
    assert b"manifest" not in path.read_bytes()[:40]
    assert run_cli("inspect", path, "--json").json["bags"] == 10


@pytest.mark.parametrize(
    "key_path",
    [
        (),
        ("schema",),
        ("schema", "target"),
        ("schema", "columns", 0),
        ("sampling",),
        ("profiles", 0),
    ],
    ids=str,
)
def test_unknown_manifest_key_is_rejected(penguin_model, key_path):
    manifest, array_bytes = unpack_bundle(penguin_model)
    functools.reduce(operator.getitem, key_path, manifest)["unknown_key"] = 1
    with pytest.raises(BaggingError, match="unknown field `unknown_key`"):
        load_model(repack_bundle(manifest, array_bytes))


@pytest.mark.parametrize(
    ("corrupt_bundle", "message"),
    [
        (lambda _: PENGUINS.read_bytes(), "not a bundle"),
        (lambda _: b"", "not a bundle"),
        (lambda _: pickle.dumps(UnsafePayload()), "not a bundle"),
        (lambda _: pickle.dumps({"format": 1, "manifest": UnsafePayload()}), "damaged"),
        (lambda _: pickle.dumps({"format": 99, "anything": [UnsafePayload()]}), "newer release"),
        (lambda bundle_bytes: bundle_bytes[:-100], "truncated"),
        (
            lambda bundle_bytes: (
                bundle_bytes[:-200] + bytes([bundle_bytes[-200] ^ 1]) + bundle_bytes[-199:]
            ),
            "damaged",
        ),
    ],
    ids=["csv", "empty", "pickle", "pickled-manifest", "newer-format", "truncated", "bit-flip"],
)
def test_invalid_bundle_is_rejected_without_executing_code(penguin_model, corrupt_bundle, message):
    path = write_file(corrupt_bundle(penguin_model.read_bytes()), "m")
    (error_line,) = run_cli("predict", PENGUINS, "-m", path, exit_code=1).stderr.splitlines()
    assert message in error_line
    assert not Path("executed").exists()


@pytest.mark.parametrize(("array_name", "offset"), [("splits", 10), ("splits", 14), ("leaves", 1)])
def test_invalid_index_is_rejected_despite_valid_checksum(penguin_model, array_name, offset):
    manifest, array_bytes = unpack_bundle(penguin_model)
    array_bytes = bytearray(array_bytes)
    array_bytes[manifest["members"][0][array_name][1] + offset] = 1
    with pytest.raises(BaggingError, match="malformed"):
        load_model(repack_bundle(manifest, array_bytes))
