"""Save a model as a bundle, and load a bundle from an untrusted source."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from bagging_cli.bundle.container import read_container, write_container
from bagging_cli.bundle.manifest import Manifest
from bagging_cli.bundle.migration import migrate_manifest
from bagging_cli.bundle.row_hashes import RowHashes
from bagging_cli.dataset.schema import Schema
from bagging_cli.ensemble.background import Background
from bagging_cli.ensemble.voting import Ensemble
from bagging_cli.errors import BaggingError
from bagging_cli.io.compression import open_decompressor
from bagging_cli.io.streams import format_source_name, open_bytes, translate_read_errors
from bagging_cli.learners import get_learner_class
from bagging_cli.learners.base import Member, StoredArrays, StoredMembers
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.records import from_arrays, to_record

ALIGNMENT_BYTES = 16
STORED_DTYPES = ("|u1", "<u2", "<u4", "<u8", "<f4", "<f8")
# Reading a malformed manifest or array can raise any of these exceptions.
FORMAT_ERRORS = ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError


@dataclass(frozen=True)
class Model:
    """A trained ensemble with its manifest, row hashes, SHAP background and fold members."""

    manifest: Manifest
    ensemble: Ensemble
    row_hashes: RowHashes
    background: Background
    fold_members: Sequence[Member] = ()

    @property
    def validation_ensemble(self) -> Ensemble:
        """The ensemble that predicts training rows, as indexed by `row_hashes.in_bag_bits`."""
        return replace(self.ensemble, members=self.fold_members or self.ensemble.members)

    @property
    def schema(self) -> Schema:
        return self.manifest.schema


def save_model(model: Model, file: IO[bytes]) -> int:
    """Write `model` to `file`, and return the approximate number of bytes."""
    chunks: list[memoryview] = []
    offset = 0

    def append_arrays(arrays: StoredArrays) -> dict[str, tuple[str, int, int]]:
        nonlocal offset
        descriptors = {}
        for array_name, array in arrays.items():
            array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
            descriptors[array_name] = (array.dtype.str, offset, array.size)
            padding = bytes(-array.nbytes % ALIGNMENT_BYTES)
            chunks.extend(filter(None, [array.ravel().view(np.uint8).data, memoryview(padding)]))
            offset += array.nbytes + len(padding)
        return descriptors

    record = to_record(model.manifest) | {
        "memory": append_arrays(to_record(model.row_hashes)),
        "background": append_arrays(to_record(model.background)),
        "members": [append_arrays(member.to_arrays()) for member in model.ensemble.members],
        "fold_members": [append_arrays(member.to_arrays()) for member in model.fold_members],
    }
    # Only the parameters of a learner can have types that JSON lacks.
    record["learning"] = json.loads(json.dumps(to_record(record["learning"]), default=repr))
    try:
        model.manifest.validate_invariants()
        _validate_arrays(model.manifest, model.row_hashes, model.background)
        manifest_json = json.dumps(record, separators=(",", ":"), default=to_record)
    except FORMAT_ERRORS as error:
        raise BaggingError(f"the model was not saved, since it would not load: {error}.") from error
    write_container(manifest_json, chunks, file)
    return len(manifest_json) + offset


def load_model(
    path: str,
    trusted_types: Sequence[str] = (),
    validate_manifest: Callable[[Manifest], None] = lambda _: None,
) -> Model:
    """Load the bundle at `path`, additionally allowing `trusted_types` in its members.

    `validate_manifest` can reject the bundle before any member is loaded.
    """
    with _translate_format_errors(bundle_name := format_source_name(path)):
        manifest, row_hashes, background, arrays = _read_bundle(path)
        validate_manifest(manifest)
        spec = LearnerSpec.from_text(manifest.learner_options.learner, {})
        schema, is_soft = manifest.schema, manifest.learner_options.vote == "soft"
        member_store = StoredMembers(bundle_name, spec, arrays, schema, is_soft, manifest.versions)
        members = get_learner_class(spec).load_members(member_store, trusted_types)
    member_count = int(manifest.sampling.bags)
    calibration = manifest.probability_calibration
    ensemble = Ensemble(members[:member_count], schema.target, is_soft, calibration)
    return Model(manifest, ensemble, row_hashes, background, members[member_count:])


def load_manifest(path: str) -> Manifest:
    """Load the manifest at `path`, without building any member."""
    with _translate_format_errors(format_source_name(path)):
        return _read_bundle(path)[0]


@contextmanager
def _translate_format_errors(bundle_name: str) -> Iterator[None]:
    """Re-raise any of FORMAT_ERRORS as a BaggingError whose message includes `bundle_name`."""
    try:
        yield
    except FORMAT_ERRORS as error:
        if type(error) is BaggingError:  # Its message already names the cause.
            raise
        message = f"{bundle_name} is a damaged bundle ({str(error)[:100]}). Train it again."
        raise BaggingError(message) from error


def _read_bundle(path: str) -> tuple[Manifest, RowHashes, Background, list[StoredArrays]]:
    """Return the manifest, the row hashes, the background rows and the arrays of all members."""
    with translate_read_errors(bundle_name := format_source_name(path)), open_bytes(path) as file:
        container = read_container(open_decompressor(file), bundle_name)
    return _parse_bundle(*container)


def _parse_bundle(
    format_version: int, manifest_json: str, buffer: bytes
) -> tuple[Manifest, RowHashes, Background, list[StoredArrays]]:
    """Validate the content of a container, and return the results of `_read_bundle`."""
    record = migrate_manifest(json.loads(manifest_json), format_version)
    end_offset = 0

    def read_arrays(descriptors: dict[str, Any]) -> StoredArrays:
        nonlocal end_offset
        arrays = {}
        for array_name, (dtype, offset, size) in descriptors.items():
            is_overlapping = size and offset < end_offset
            if dtype not in STORED_DTYPES or is_overlapping or offset % ALIGNMENT_BYTES or size < 0:
                raise ValueError(f"the array {array_name} has an invalid dtype, offset or count")
            arrays[array_name] = np.frombuffer(buffer, dtype, size, offset)
            end_offset = max(end_offset, offset + arrays[array_name].nbytes)
        return arrays

    row_hashes: RowHashes = from_arrays(RowHashes, read_arrays(record.pop("memory")))
    background: Background = from_arrays(Background, read_arrays(record.pop("background")))
    members = list(map(read_arrays, record.pop("members")))
    fold_members = list(map(read_arrays, record.pop("fold_members")))
    manifest = Manifest.from_record(record)
    if len(members) != manifest.sampling.bags:
        raise ValueError("the arrays do not match the manifest")
    feature_count = sum(manifest.schema.feature_counts)
    background = replace(background, values=background.values.reshape(feature_count, -1))
    _validate_arrays(manifest, row_hashes, background)
    bytes_per_member = (len(row_hashes.hashes) + 7) // 8
    bits = row_hashes.in_bag_bits.reshape(len(fold_members or members), bytes_per_member)
    return manifest, replace(row_hashes, in_bag_bits=bits), background, members + fold_members


def _validate_arrays(manifest: Manifest, row_hashes: RowHashes, background: Background) -> None:
    """Raise ValueError unless `row_hashes` and `background` are consistent with `manifest`."""
    if not row_hashes.is_valid(sum(manifest.schema.feature_counts)):
        raise ValueError("the arrays do not match the manifest")
    if not background.is_valid(manifest.schema):
        raise ValueError("the background rows do not match the manifest")
