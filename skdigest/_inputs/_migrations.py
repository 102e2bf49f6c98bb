"""Convert column formats that were saved in an older format."""

from skdigest._inputs.formats import NUMBER_KINDS, Format


def migrate_formats(formats: list[Format], version: int) -> None:
    """Keep reading the columns as format ``version`` did, by adding keys in place."""
    if version < 3:
        for column_format in formats:
            if column_format["kind"] in (*NUMBER_KINDS, "date"):
                column_format["infers_from_batch"] = True
            if column_format["kind"] == "date":
                column_format["utc_season"] = True
