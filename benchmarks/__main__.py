"""Run benchmark suites, and write their tables and charts into docs/benchmarks."""

import argparse
from importlib import import_module

from benchmarks.harness import write_to_docs
from benchmarks.harness.charts import draw_chart

# Each suite's name, on the command line and in the docs' markers, and its module.
SUITES = {
    "additive": "additive.accuracy",
    "additive_boosting": "additive.boosting",
    "additive_speed": "additive.speed",
    "additive_validation": "additive.validation",
    "additive_threads": "additive.threads",
    "additive_cells": "additive.cells",
    "additive_intervals": "additive.intervals",
    "additive_sql": "additive.sql",
    "additive_onnx": "additive.onnx_runtime",
    "additive_predict": "additive.predict",
    "additive_scale": "additive.scale",
    "additive_compile": "additive.compile",
    "additive_bands": "additive.bands",
    "forecast": "additive.forecast",
    "survival": "additive.survival",
    "survival_scale": "additive.survival_scale",
    "outlier": "outlier.accuracy",
    "outlier_dirty": "outlier.contaminated",
    "outlier_small": "outlier.small_tables",
    "outlier_alarms": "outlier.false_alarms",
    "outlier_errors": "outlier.plain_errors",
    "outlier_order": "outlier.serial_correlation",
    "outlier_series": "outlier.series",
    "outlier_gaps": "outlier.missing_values",
    "outlier_known": "outlier.labeled_outliers",
    "outlier_blame": "outlier.attribution",
    "outlier_deep": "outlier.deep",
    "outlier_images": "outlier.images",
    "outlier_networks": "outlier.networks",
    "outlier_speed": "outlier.speed",
    "impute": "impute.accuracy",
    "impute_drift": "impute.drift",
    "impute_outages": "impute.outages",
    "impute_tables": "impute.tables",
    "impute_mixed": "impute.mixed",
    "impute_pooling": "impute.pooling",
    "impute_scale": "impute.scale",
    "semi_supervised": "semi_supervised.accuracy",
    "semi_supervised_random": "semi_supervised.random_labels",
    "semi_supervised_suggestions": "semi_supervised.suggestions",
    "semi_supervised_images": "semi_supervised.images",
    "semi_supervised_hundred": "semi_supervised.hundred",
    "semi_supervised_full": "semi_supervised.full",
    "semi_supervised_text": "semi_supervised.text",
    "semi_supervised_new_classes": "semi_supervised.new_classes",
    "semi_supervised_missing": "semi_supervised.missing_values",
    "semi_supervised_paper": "semi_supervised.paper",
    "semi_supervised_density": "semi_supervised.density",
    "semi_supervised_scale": "semi_supervised.scale",
    "decomposition": "decomposition.rank",
    "decomposition_planted": "decomposition.planted",
    "decomposition_surveys": "decomposition.surveys",
    "decomposition_tables": "decomposition.tables",
    "decomposition_titles": "decomposition.titles",
    "decomposition_words": "decomposition.words",
    "embedding": "embedding.similarity",
    "embedding_alignment": "embedding.alignment",
    "topics": "decomposition.topics",
    "topics_supervised": "decomposition.topics_supervised",
    "neural": "neural.accuracy",
    "neural_claims": "additive.claims",
    "training": "neural.training",
    "image": "image.augmentations",
    "image_decoders": "image.decoders",
    "image_restoration": "image.restoration",
    "generative_digits": "generative.digits",
    "sequence_cloze": "sequence.cloze",
    "sequence_practice": "sequence.practice",
    "techniques_pruning": "neural.pruning",
    "image_maps": "image.maps",
    "generative": "generative.synthetic_rows",
    "linear_model": "linear_model.solvers",
    "inspection": "inspection.wrong_labels",
    "inspection_imbalanced": "inspection.imbalanced",
    "inspection_scale": "inspection.scale",
    "luck": "model_selection.luck",
    "sequence": "sequence.pretraining",
    "sequence_relations": "sequence.relations",
    "sequence_mortality": "sequence.mortality",
    "sequence_translation": "sequence.translation",
    "sequence_speech": "sequence.speech",
    "sequence_parsing": "sequence.parsing",
    "sequence_reading": "sequence.reading",
    "sequence_tracing": "sequence.tracing",
    "transfer": "transfer.regression",
    "transfer_omniglot": "transfer.omniglot",
    "transfer_speed": "transfer.speed",
    "transfer_selective": "transfer.selective",
    "distributed": "distributed.cluster",
    "distributed_outlier": "distributed.detector",
    "text_columns": "overall.text_columns",
    "reading": "overall.reading",
    "speed": "overall.speed",
    "speed_slower": "overall.speed_slower",
    "contention": "overall.contention",
    "devices": "overall.devices",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all"
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="one data set and seed; leaves the docs alone",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    for name in arguments.suites or SUITES:
        suite = import_module(f"benchmarks.{SUITES[name]}").SUITE
        tables = suite.report(suite.run(arguments.quick))
        print(f"## {name}\n\n{tables}", flush=True)
        if not arguments.quick:
            draw_chart(write_to_docs(name, tables))
