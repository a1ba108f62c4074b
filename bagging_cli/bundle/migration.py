"""Migrate a manifest from an earlier format version to the current version."""

from typing import Any

FORMAT_1_ROUNDED_BIT_COUNT = 20  # Format 1 hashed about ten digits of each number.


def migrate_manifest(record: dict[str, Any], format_version: int) -> dict[str, Any]:
    """Migrate the manifest `record` from `format_version` in place, and return `record`.

    Keys that were added with a suitable default value require no migration.
    """
    if format_version < 2:
        for column in record["schema"]["columns"]:
            if column["type"] == "category":
                column["orders_unseen"] = False
        for profile in record["profiles"]:
            profile["is_clock"] = profile.pop("rises")
        if (group_column := record["sampling"]["group"]) is not None:
            record["split"] = {"by": "group", "column": group_column}
        record["rounded_bits"], record["fold_members"] = FORMAT_1_ROUNDED_BIT_COUNT, []
        record["background"] = {"values": ["<f8", 0, 0]}
        dtype_by_key = {"rounded": "<u4", "steps": "<f8", "groups": "<u4"}
        record["memory"] |= {key: [dtype, 0, 0] for key, dtype in dtype_by_key.items()}
    if format_version < 3:
        record["memory"]["partial"] = ["<u4", 0, 0]
    return record
