"""Read and write users' tables, targets, images and documents. No torch.

Other packages import these names from here, and nothing from the modules below.
"""

from skdigest._inputs._migrations import migrate_formats
from skdigest._inputs.calendar import (
    CYCLES,
    MONTHLY_PARTS,
    WEEKDAYS,
    compute_calendar_part,
    compute_utc_day_of_year,
)
from skdigest._inputs.calendar_fitting import extend_calendar
from skdigest._inputs.column import Column
from skdigest._inputs.containers import (
    fill_absent_keys,
    is_keyed,
    to_array_keeping_types,
)
from skdigest._inputs.date_features import CALENDAR_PARTS, get_indicated_values
from skdigest._inputs.decoding import decode_column, decode_table, get_integer_range
from skdigest._inputs.discrete import DiscreteEncoding
from skdigest._inputs.documents import (
    count_words,
    is_text,
    set_document_tags,
    split_words_and_punctuation,
    tokenize_documents,
)
from skdigest._inputs.encoding import (
    CONSTANT_TOLERANCE,
    OneHotEncoding,
    compute_indicator_fractions,
    fit_encoding,
)
from skdigest._inputs.formats import (
    NUMBER_KINDS,
    Format,
    accepts_unitless_numbers,
    read_column,
)
from skdigest._inputs.frames import assemble_table, to_frame
from skdigest._inputs.images import (
    compute_pixel_statistics,
    is_image_stack,
    read_flat_images,
    read_images,
    restore_image_layout,
)
from skdigest._inputs.isolated_dates import find_isolated_dates
from skdigest._inputs.keys import (
    TIME_FORMAT_KEY,
    encode_ids,
    is_temporal_column,
    read_times,
)
from skdigest._inputs.kinds import LOW_CARDINALITY, MAX_CATEGORIES
from skdigest._inputs.level_values import (
    BOOLEAN_WORDS,
    has_date_levels,
    has_numeric_levels,
    list_level_intervals,
)
from skdigest._inputs.levels import LevelMatcher, get_unseen_code
from skdigest._inputs.matrices import read_matrix
from skdigest._inputs.named_days import (
    ANNUAL_RULES,
    HOLIDAYS,
    tabulate_holidays,
    tabulate_special_days,
)
from skdigest._inputs.numerals import (
    implies_decimal_point,
    normalize_unit,
    parse_unitless_number,
)
from skdigest._inputs.output_schema import (
    OutputSchema,
    constrain_to_training_values,
    find_coarsest_unit,
    find_discrete_values,
    find_original_levels,
    fit_output_schema,
    infer_object_kind,
    round_to_resolution,
)
from skdigest._inputs.ragged import Ragged
from skdigest._inputs.rates import (
    LOG_LINK_LOSSES,
    check_exposure,
    check_tweedie_support,
    compute_mean_rate,
    find_exposed_rows,
    get_variance_power,
)
from skdigest._inputs.schema import EXCLUDED_KINDS, Schema
from skdigest._inputs.schema_fitting import (
    LevelOptions,
    decorrelate_text_columns,
    find_categorical_columns,
    find_text_columns,
    fit_levels,
    fit_schema,
    is_free_text,
    project_text_columns,
)
from skdigest._inputs.table import Table, set_table_tags
from skdigest._inputs.targets import (
    apply_class_weight,
    check_length,
    compute_training_weights,
    encode_labels,
    encode_one_hot,
    find_class_indices,
    find_labeled_rows,
    is_labeled,
    is_minus_one,
    is_missing,
    read_classes,
    read_groups,
    read_groups_or_one,
    read_numeric_target,
    read_vector,
    read_weights,
    require_target,
)
from skdigest._inputs.text_projection import TEXT_COMPONENTS
from skdigest._inputs.text_topics import TextTopics, fit_text_topics
from skdigest._inputs.time_zones import DAY, ZONE_DAY_RANGE, find_offset_changes
from skdigest._inputs.tokens import (
    MISSING_TOKEN,
    TOKEN_KINDS,
    fit_vocabulary,
    make_vectorizer,
    read_texts,
    scale_to_unit_length,
)
from skdigest._inputs.values import (
    BLANKS,
    MISSING_MARKERS,
    as_level,
    is_missing_marker,
    is_missing_value,
)

__all__ = [
    "ANNUAL_RULES",
    "BLANKS",
    "BOOLEAN_WORDS",
    "CALENDAR_PARTS",
    "CONSTANT_TOLERANCE",
    "CYCLES",
    "DAY",
    "EXCLUDED_KINDS",
    "HOLIDAYS",
    "LOG_LINK_LOSSES",
    "LOW_CARDINALITY",
    "MAX_CATEGORIES",
    "MISSING_MARKERS",
    "MISSING_TOKEN",
    "MONTHLY_PARTS",
    "NUMBER_KINDS",
    "TEXT_COMPONENTS",
    "TIME_FORMAT_KEY",
    "TOKEN_KINDS",
    "WEEKDAYS",
    "ZONE_DAY_RANGE",
    "Column",
    "DiscreteEncoding",
    "Format",
    "LevelMatcher",
    "LevelOptions",
    "OneHotEncoding",
    "OutputSchema",
    "Ragged",
    "Schema",
    "Table",
    "TextTopics",
    "accepts_unitless_numbers",
    "apply_class_weight",
    "as_level",
    "assemble_table",
    "check_exposure",
    "check_length",
    "check_tweedie_support",
    "compute_calendar_part",
    "compute_indicator_fractions",
    "compute_mean_rate",
    "compute_pixel_statistics",
    "compute_training_weights",
    "compute_utc_day_of_year",
    "constrain_to_training_values",
    "count_words",
    "decode_column",
    "decode_table",
    "decorrelate_text_columns",
    "encode_ids",
    "encode_labels",
    "encode_one_hot",
    "extend_calendar",
    "fill_absent_keys",
    "find_categorical_columns",
    "find_class_indices",
    "find_coarsest_unit",
    "find_discrete_values",
    "find_exposed_rows",
    "find_isolated_dates",
    "find_labeled_rows",
    "find_offset_changes",
    "find_original_levels",
    "find_text_columns",
    "fit_encoding",
    "fit_levels",
    "fit_output_schema",
    "fit_schema",
    "fit_text_topics",
    "fit_vocabulary",
    "get_indicated_values",
    "get_integer_range",
    "get_unseen_code",
    "get_variance_power",
    "has_date_levels",
    "has_numeric_levels",
    "implies_decimal_point",
    "infer_object_kind",
    "is_free_text",
    "is_image_stack",
    "is_keyed",
    "is_labeled",
    "is_minus_one",
    "is_missing",
    "is_missing_marker",
    "is_missing_value",
    "is_temporal_column",
    "is_text",
    "list_level_intervals",
    "make_vectorizer",
    "migrate_formats",
    "normalize_unit",
    "parse_unitless_number",
    "project_text_columns",
    "read_classes",
    "read_column",
    "read_flat_images",
    "read_groups",
    "read_groups_or_one",
    "read_images",
    "read_matrix",
    "read_numeric_target",
    "read_texts",
    "read_times",
    "read_vector",
    "read_weights",
    "require_target",
    "restore_image_layout",
    "round_to_resolution",
    "scale_to_unit_length",
    "set_document_tags",
    "set_table_tags",
    "split_words_and_punctuation",
    "tabulate_holidays",
    "tabulate_special_days",
    "to_array_keeping_types",
    "to_frame",
    "tokenize_documents",
]
