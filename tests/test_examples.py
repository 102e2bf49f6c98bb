import runpy
import sys
from pathlib import Path

import pytest

import skdigest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(capsys, monkeypatch, tmp_path):
    def run_script(name):
        monkeypatch.setattr(sys, "argv", [name, str(tmp_path)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_script


def test_demo_reports_six_lead_estimators(run_example):
    stdout = run_example("demo.py")
    assert (
        sum(f"  {name}" in stdout for name in skdigest.__all__ if name != "GA2M") == 6
    )
    assert "nan" not in stdout


def test_table_detector_example_names_faulty_column(run_example, tmp_path):
    assert "Largest contribution: mean area" in run_example("outliers_in_tables.py")
    assert (tmp_path / "scores.png").exists()


@pytest.mark.slow
def test_image_detector_example_has_high_auroc(run_example):
    aurocs = [
        float(line.split()[-1])
        for line in run_example("outliers_in_images.py").splitlines()
    ]
    assert len(aurocs) == 2
    assert min(aurocs) > 0.85


def test_glass_box_example_sql_matches_model(run_example, tmp_path):
    assert "SQL agrees: True" in run_example("glass_box.py")
    assert (tmp_path / "shapes.png").exists()


def test_churn_example_finds_the_pair(run_example, tmp_path):
    stdout = run_example("churn.py")
    assert "price & plan" in stdout
    assert float(stdout.split()[-1]) > 0.65
    assert (tmp_path / "hazard_ratios.png").exists()


def test_scorecard_example_writes_report(run_example, tmp_path):
    assert "months since arrears" in run_example("scorecard.py")
    assert "drop_feature" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_sensor_example_beats_interpolation(run_example, tmp_path):
    model_error, interpolation_error, r2 = (
        float(line.split()[-1]) for line in run_example("sensor_gaps.py").splitlines()
    )
    assert model_error < interpolation_error / 2
    assert r2 > 0.8
    assert (tmp_path / "fills.png").exists()


@pytest.mark.slow
def test_few_labels_example_is_accurate(run_example, tmp_path):
    scores = [
        float(line.split()[-1]) for line in run_example("few_labels.py").splitlines()
    ]
    assert len(scores) == 3
    assert min(scores) > 0.85
    assert (tmp_path / "latent.png").exists()


def test_dimension_example_denoises_better_than_baseline(run_example, tmp_path):
    *error_lines, factor_line = run_example("dimension.py").splitlines()
    model_error, baseline_error = (float(line.split()[-1]) for line in error_lines)
    assert "5 factors" in factor_line
    assert model_error < 0.8 * baseline_error
    assert (tmp_path / "dimension.png").exists()


@pytest.mark.slow
def test_topics_example_predicts_with_supervision_only(run_example):
    unsupervised, supervised = (
        float(line.split()[-1]) for line in run_example("topics.py").splitlines()[::4]
    )
    assert unsupervised < 0.6 < 0.9 < supervised


@pytest.mark.slow
def test_synthetic_example_trains_accurate_classifier(run_example):
    assert float(run_example("synthetic.py").split()[-1]) > 0.85


@pytest.mark.slow
def test_images_example_ranks_flips_last_and_segments_strokes(run_example):
    *_, worst, overlap = run_example("images.py").splitlines()
    assert worst.startswith("flip")
    assert float(overlap.split()[-1]) > 0.7


@pytest.mark.slow
def test_cleaning_example_gains_accuracy(run_example):
    before, after = (
        float(line.split()[-1]) for line in run_example("cleaning.py").splitlines()
    )
    assert after > before + 0.04


@pytest.mark.slow
def test_audit_example_finds_changed_unit(run_example):
    stdout = run_example("audit.py")
    assert "Unstable: age\n" in stdout
    assert float(stdout.split()[-1]) > 0.05


@pytest.mark.slow
def test_reading_example_answers_new_stories(run_example, tmp_path):
    assert float(run_example("reading.py").split()[-1]) > 0.95
    assert (tmp_path / "attention.png").exists()


def test_students_example_predicts_new_students(run_example, tmp_path):
    assert float(run_example("students.py").split()[-1]) > 0.75
    assert (tmp_path / "mastery.png").exists()


@pytest.mark.slow
def test_shops_example_gains_from_adapting(run_example):
    before, after = (
        float(line.split()[-1]) for line in run_example("shops.py").splitlines()
    )
    assert before < 0.4 < 0.75 < after


@pytest.mark.slow
def test_image_flow_example_classifies_digits(run_example, tmp_path):
    assert float(run_example("digit_flow.py").split()[-1]) > 0.8
    assert (tmp_path / "digit_flow.png").exists()


@pytest.mark.slow
def test_map_example_locates_most_viewports(run_example):
    assert int(run_example("maps.py").split()[-1].rstrip("%")) > 50


def test_forecast_example_is_near_the_noise_level(run_example, tmp_path):
    lines = run_example("forecast.py").splitlines()
    errors = [float(line.split("MAE ")[1].split(",")[0]) for line in lines]
    assert len(errors) == 3
    assert max(errors) < 30
    assert (tmp_path / "forecast.png").exists()


def test_odd_rows_example_flags_under_40_countries(run_example, tmp_path):
    assert 0 < run_example("odd_rows.py").count(", ") < 40
    assert (tmp_path / "odd_rows.png").exists()


@pytest.mark.slow
def test_partitions_example_is_near_the_noise_level(run_example, tmp_path):
    rmse, alarm_rate = (
        float(line.split()[-1]) for line in run_example("partitions.py").splitlines()
    )
    assert rmse < 3.1
    assert alarm_rate == pytest.approx(0.05, abs=0.015)
    assert (tmp_path / "deliveries.sql").exists()
