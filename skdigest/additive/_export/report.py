"""Render a model as one page of HTML, and as a short summary for a notebook."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from skdigest._base.extras import import_extra
from skdigest.additive._export.metadata import EstimatorMetadata
from skdigest.additive._model.bins import format_special_value
from skdigest.additive._model.explanations import build_term_table
from skdigest.additive._model.metrics import ValidationResult
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._model.terms import ModelTerm
from skdigest.additive._model.text import rank_tokens
from skdigest.additive._panels import create_panels, draw_class_legend, get_score_unit

N_SUMMARY_TERMS = 8
MAX_CLASSES_DRAWN = 10
MAX_INTERCEPTS_SHOWN = 20
MAX_TOKENS_LISTED = 200
# In inches.
PERFORMANCE_PLOT_SIZE = (4.3, 3.0)
TERM_PLOT_SIZE = (7.0, 3.8)
# In characters.
MAX_BAR_LENGTH = 20
# What the rows of each ValidationResult source are.
_SOURCE_DESCRIPTIONS = {
    "bags": "of training, each predicted by a bag that was fitted, and chose its "
    "terms, without it.",
    "selection": "of training, each predicted by the bag that held it out. They also "
    "selected the terms, so the metrics may be optimistic.",
    "X_val": "given to fit as X_val, which had no effect on the model.",
    "recalibrate": "given to recalibrate, which fitted an intercept and scale to them.",
    "X": "given to to_html.",
}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff;
  max-width: 60em; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h2 { border-bottom: 1px solid #ccc; margin-top: 2em }
table { border-collapse: collapse; margin: 0.5em 0; font-variant-numeric: tabular-nums }
th, td { padding: 0.15em 0.7em; text-align: left; border-bottom: 1px solid #eee }
td.number { text-align: right; white-space: nowrap }
img { max-width: 100% } summary { cursor: pointer }
details > div { overflow: auto; max-height: 30em } details table { white-space: nowrap }
.row { display: flex; flex-wrap: wrap; gap: 0 1em; align-items: flex-start }
section { break-inside: avoid }
"""


def render_report(
    model: AdditiveModel,
    metadata: EstimatorMetadata,
    column_table: Mapping[str, np.ndarray],
    title: str,
) -> str:
    """Return the page that ``GA2M.to_html`` documents."""
    term_indices = _rank_nonzero_terms(model)
    plot_note = _render_paragraph(
        "Bands span ±2.4 jackknife standard errors, and are not confidence "
        "intervals. Grey bars show the distribution of the training rows."
    )
    terms = "".join(_render_term(model, index) for index in term_indices)
    sections = {
        "Performance": _render_performance(model, metadata),
        "Backtest": _render_backtest(model),
        "Largest terms": _render_largest_terms(model, term_indices),
        "Columns": _render_columns(model, column_table),
        "Constraints": _render_constraints(model),
        "Edits": _render_edits(model),
        "Terms": plot_note + terms,
    }
    overview = _render_overview(model, metadata)
    body = "".join(
        f"<h2>{name}</h2>\n{html}\n" for name, html in sections.items() if html
    )
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{escape(title)}</h1>{overview}\n{body}</body></html>\n"
    )


def render_summary(model: AdditiveModel, metadata: EstimatorMetadata) -> str:
    """Return an HTML fragment with the overview and the most important terms."""
    term_indices = _rank_nonzero_terms(model)
    html = _render_overview(model, metadata)
    html += _render_importances(model, term_indices[:N_SUMMARY_TERMS])
    n_omitted = len(term_indices) - N_SUMMARY_TERMS
    if n_omitted > 0:
        html += _render_paragraph(f"And {n_omitted} smaller terms.")
    return f"<div>{html}</div>"


def _rank_nonzero_terms(model: AdditiveModel) -> list[int]:
    """Return term indices by decreasing importance."""
    importances = model.term_importances
    return sorted(model.find_nonzero_terms(), key=lambda index: -importances[index])


def _render_overview(model: AdditiveModel, metadata: EstimatorMetadata) -> str:
    terms = model.drop_zero_terms().terms
    n_pairs = sum(term.is_pair for term in terms)
    unit = get_score_unit(model)
    if model.link == "logit":
        unit += f" of {model.get_classes().tolist()[1]!r}"
    intercepts = np.ravel(model.intercept)[:MAX_INTERCEPTS_SHOWN]
    origin = "intercept " + ", ".join(f"{value:.4g}" for value in intercepts)
    if model.is_survival:
        origin = "logarithm of the baseline hazard"
    text = (
        f"{metadata.class_name} with the loss {model.loss_config.name} and the "
        f"{model.link} link, fitted by skdigest {metadata.skdigest_version}. "
        f"Main effects: {len(terms) - n_pairs}. "
        f"Pairs: {n_pairs}. Edits: {len(model.edits)}. "
        f"A score ({unit}) is added to the {origin}."
    )
    if model.is_summarized:
        text += " The training table was treated as a summary."
    if len(model.dropped_rows):
        text += f" Rows left out for an extreme target: {len(model.dropped_rows):,}."
    return _render_paragraph(text)


def _render_columns(
    model: AdditiveModel, column_table: Mapping[str, np.ndarray]
) -> str:
    nonzero_terms = set(model.find_nonzero_terms())
    roles = []
    for column in range(model.features.n_columns):
        if column == model.fixed_columns.exposure:
            roles.append("exposure")
        elif column == model.fixed_columns.offset:
            roles.append("offset")
        elif nonzero_terms.intersection(model.find_terms_using(column)):
            roles.append("used")
        else:
            roles.append("not used")
    rows = zip(
        column_table["column"],
        column_table["kind"],
        column_table["read_as"],
        np.where(column_table["has_missing"], "yes", "no"),
        roles,
        strict=True,
    )
    return _render_table(["Column", "Kind", "Read as", "Missing values", "Role"], rows)


def _render_performance(model: AdditiveModel, metadata: EstimatorMetadata) -> str:
    validation = model.validation
    if validation is None:
        return _render_paragraph(
            "None is on record, as the model was edited, fitted on a summary or saved "
            "by 0.1.0. recalibrate measures it on new rows."
        )
    source = validation["source"]
    is_training = source in ("bags", "selection")
    rows = "thinned summary rows" if is_training and model.is_summarized else "rows"
    text = f"Measured on {validation['n_rows']:,} {rows} {_SOURCE_DESCRIPTIONS[source]}"
    if is_training and metadata.parameters.get("class_weight") is not None:
        text += " Classes are weighted by class_weight."
    metrics = validation["figures"]
    metric_table = _render_table(list(metrics), [metrics.values()])
    plots = _render_calibration(model, validation)
    if model.link == "logit" and validation["observed"].any():
        plots += _render_lift(validation)
    elif model.is_survival:
        plots += _render_risk_groups(validation)
    elif model.classes is None and model.loss_config.name != "quantile":
        plots += _render_deciles(validation)
    return f'{_render_paragraph(text)}{metric_table}<div class="row">{plots}</div>'


def _render_backtest(model: AdditiveModel) -> str:
    """Tabulate and plot the forward errors; without a backtest, return no HTML."""
    if model.backtest is None:
        return ""
    errors = model.backtest["errors"]
    text = (
        f"The terms of {model.features.names[model.backtest['feature']]} were forecast "
        "from several dates within the training period, each time with settings that "
        "only earlier rows chose. The other terms were fitted to other rows of all "
        "dates, so a change in their effects is not in these errors."
    )
    figure = _create_figure(PERFORMANCE_PLOT_SIZE)
    ax = figure.add_subplot()
    for name in sorted(errors.keys() & {"MAE", "RMSE"}):
        ax.plot(errors["days ahead"], errors[name], "o-", label=name)
    ax.set(xlabel="days ahead, at most", ylabel="error")
    ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
    ax.legend(frameon=False)
    table = _render_table(list(errors), zip(*errors.values(), strict=True))
    plot = _render_figure(figure, "Backtest")
    return f'{_render_paragraph(text)}<div class="row">{plot}{table}</div>'


def _render_calibration(model: AdditiveModel, validation: ValidationResult) -> str:
    predicted = validation["predicted"]
    observed = validation["observed"]
    figure = _create_figure(PERFORMANCE_PLOT_SIZE)
    ax = figure.add_subplot()
    title = "Calibration"
    if model.loss_config.name == "quantile":
        outcome_name = "fraction at or below it"
        ax.axhline(model.loss_config.quantile, color="0.6", linewidth=0.8)
    else:
        outcome_name = "accuracy" if model.is_multiclass else "observed mean"
        if model.is_survival:
            outcome_name = "observed risk (Kaplan-Meier)"
            title += f" at time {_format_value(validation['horizon'])}"
        ax.axline([predicted[0]] * 2, slope=1, color="0.6", linewidth=0.8)
    ax.plot(predicted, observed, "o-")
    ax.set(xlabel="mean prediction", ylabel=outcome_name)
    ax.locator_params(nbins=5)
    columns = {
        "Fraction of rows": validation["share"],
        "Mean prediction": predicted,
        outcome_name[0].upper() + outcome_name[1:]: observed,
    }
    return _render_plot_with_table(title, figure, columns)


def _render_risk_groups(validation: ValidationResult) -> str:
    """Plot each risk group's Kaplan-Meier curve beside its mean predicted curve."""
    figure = _create_figure(PERFORMANCE_PLOT_SIZE)
    ax = figure.add_subplot()
    for number, group in enumerate(validation["risk_groups"], start=1):
        times = group["times"]
        (line,) = ax.step(times, group["observed"], where="post", label=str(number))
        ax.plot(times, group["predicted"], "--", color=line.get_color(), linewidth=1)
    ax.set(xlabel="time", ylabel="survival (dashed: predicted)")
    figure.legend(title="risk\ngroup", loc="outside right upper", frameon=False)
    title = "Kaplan-Meier curves by risk group"
    return f"<div><h3>{title}</h3>{_render_figure(figure, title)}</div>"


def _render_lift(validation: ValidationResult) -> str:
    """Plot the positive rate of the highest-scored rows over that of all rows."""
    row_fractions = np.cumsum(validation["share"][::-1])
    positives = np.cumsum((validation["share"] * validation["observed"])[::-1])
    recall = positives / positives[-1]
    lift = recall / row_fractions
    figure = _create_figure(PERFORMANCE_PLOT_SIZE)
    ax = figure.add_subplot()
    ax.axhline(1, color="0.6", linewidth=0.8)
    ax.plot(row_fractions, lift, "o-")
    ax.set(xlabel="fraction of rows, highest score first", ylabel="cumulative lift")
    columns = {"Fraction of rows": row_fractions, "Recall": recall, "Lift": lift}
    return _render_plot_with_table("Lift", figure, columns)


def _render_deciles(validation: ValidationResult) -> str:
    """Plot the mean of y beside the mean prediction, by decile of the prediction."""
    actual = validation["observed"]
    expected = validation["predicted"]
    deciles = np.arange(1, len(actual) + 1)
    figure = _create_figure(PERFORMANCE_PLOT_SIZE)
    ax = figure.add_subplot()
    ax.bar(deciles - 0.2, actual, width=0.4, label="actual")
    ax.bar(deciles + 0.2, expected, width=0.4, label="expected", color="0.7")
    ax.set(xlabel="decile of the prediction", ylabel="mean", xticks=deciles)
    ax.legend(frameon=False)
    columns = {"Decile": deciles, "Actual": actual, "Expected": expected}
    if (expected > 0).all():
        columns["Actual / expected"] = actual / expected
    return _render_plot_with_table("Actual against expected", figure, columns)


def _render_plot_with_table(
    title: str, figure: Any, columns: Mapping[str, np.ndarray]
) -> str:
    table = _render_collapsed_table(list(columns), zip(*columns.values(), strict=True))
    return f"<div><h3>{title}</h3>{_render_figure(figure, title)}{table}</div>"


def _render_constraints(model: AdditiveModel) -> str:
    names = model.features.names
    rows = []
    for feature, sign in model.monotonic_signs.items():
        direction = "falls" if sign > 0 else "rises"
        rows.append((names[feature], f"the model never {direction} in it"))
    for feature, values in model.special_values.items():
        is_date = model.features.get_kind(feature) == "date"
        texts = ", ".join(format_special_value(value, is_date) for value in values)
        rows.append((names[feature], f"outside its curve and any direction: {texts}"))
    if not rows:
        return _render_paragraph("None.")
    return _render_table(["Feature", "Constraint"], rows)


def _render_edits(model: AdditiveModel) -> str:
    if not model.edits:
        return _render_paragraph("None.")
    rows = []
    for edit in model.edits:
        details = [
            f"{key.replace('_', ' ')}: {_format_value(value)}"
            for key, value in edit.items()
            if key != "action"
        ]
        rows.append((edit["action"], "; ".join(details)))
    return _render_table(["Edit", "Details"], rows)


def _render_largest_terms(model: AdditiveModel, term_indices: list[int]) -> str:
    html = _render_importances(model, term_indices[:N_SUMMARY_TERMS])
    if len(term_indices) > N_SUMMARY_TERMS:
        summary = f"<summary>All {len(term_indices)} terms</summary>"
        html += (
            f"<details>{summary}{_render_importances(model, term_indices)}</details>"
        )
    return html


def _render_importances(model: AdditiveModel, term_indices: list[int]) -> str:
    importances = model.term_importances
    largest = importances.max(initial=0) or 1
    rows = []
    for index in term_indices:
        bar = "█" * round(MAX_BAR_LENGTH * importances[index] / largest)
        rows.append((model.term_names[index], importances[index], bar))
    return _render_table(["Term", "Mean absolute score", ""], rows)


def _render_term(model: AdditiveModel, index: int) -> str:
    term = model.terms[index]
    if term.is_pair:
        tables = _render_pair_tables(model, term)
    elif index in model.text_terms.values():
        tables = _render_token_table(model, term)
    else:
        tables = _render_main_effect_table(model, index)
    heading = f"<h3>{escape(model.term_names[index])}</h3>"
    return f"<section>{heading}{_render_term_plots(model, index)}{tables}</section>\n"


def _render_term_plots(model: AdditiveModel, index: int) -> str:
    if model.n_outputs > MAX_CLASSES_DRAWN:
        return _render_paragraph("There are too many classes to draw.")
    html = ""
    for panel in create_panels(model, index, range(model.n_outputs)):
        figure = _create_figure(TERM_PLOT_SIZE)
        panel.draw(figure.add_subplot())
        if len(panel.outputs) > 1:
            draw_class_legend(figure, model.get_classes(), "outside upper center")
        html += _render_figure(figure, model.term_names[index])
    return html


def _render_main_effect_table(model: AdditiveModel, index: int) -> str:
    table = build_term_table(model, index)
    keys = [key for key in ("bin", "class", "score", "error", "weight") if key in table]
    rows = zip(*(table[key] for key in keys), strict=True)
    return _render_collapsed_table([key.capitalize() for key in keys], rows)


def _render_token_table(model: AdditiveModel, term: ModelTerm) -> str:
    """Tabulate the leading tokens; with many classes, for the class each favours."""
    tokens = np.array(model.label_bins(term.features[0], term.edges[0]), object)
    bins = rank_tokens(term.scores[:-1], term.weights[:-1])[:MAX_TOKENS_LISTED]
    columns = {"Token": tokens[bins]}
    cells: Any = bins
    if model.is_multiclass:
        outputs = term.scores[bins].argmax(axis=1)
        columns["Class"] = model.get_classes()[outputs]
        cells = (bins, outputs)
    columns["Score"] = term.scores[cells]
    columns["Error"] = term.errors[cells]
    columns["Weight"] = term.weights[bins]
    note = _render_paragraph(
        "A text adds the scores of its distinct known tokens, divided by the square "
        "root of their number, and a constant. * stands for the rest of a word. The "
        f"table has the {len(bins):,} leading tokens; term_table has all."
    )
    rows = zip(*columns.values(), strict=True)
    return note + _render_collapsed_table(list(columns), rows)


def _render_pair_tables(model: AdditiveModel, term: ModelTerm) -> str:
    """Return one matrix of scores for each output."""
    row_labels, column_labels = map(model.label_bins, term.features, term.edges)
    scores = term.scores.reshape(*term.weights.shape, model.n_outputs)
    html = ""
    for output in range(model.n_outputs):
        corner = f"class {model.get_classes()[output]}" if model.is_multiclass else ""
        rows = (
            [label, *row_scores]
            for label, row_scores in zip(row_labels, scores[..., output], strict=True)
        )
        html += _render_collapsed_table([corner, *column_labels], rows)
    return html


def _create_figure(size: tuple[float, float]) -> Any:
    # pyplot would keep the figure open, and show it in a notebook.
    figure_module = import_extra("matplotlib.figure", "plot")
    return figure_module.Figure(size, layout="constrained")


def _render_figure(figure: Any, description: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'


def _render_table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join(f"<tr>{''.join(map(_render_cell, row))}</tr>\n" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>"


def _render_collapsed_table(
    header: Sequence[str], rows: Iterable[Iterable[Any]]
) -> str:
    table = _render_table(header, rows)
    return f"<details><summary>Table</summary><div>{table}</div></details>"


def _render_cell(value: Any) -> str:
    attributes = ' class="number"' if isinstance(value, float | np.floating) else ""
    return f"<td{attributes}>{escape(_format_value(value))}</td>"


def _render_paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_format_value, value))
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 1e4 <= abs(float(value)) < 1e15 else f"{value:.4g}"
    return str(value)
