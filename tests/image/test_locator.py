from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.naive_bayes import GaussianNB

from skdigest.image import ViewportLocator, cut_views
from skdigest.image._boxes import compute_iou, read_extents, to_boxes

RNG = np.random.default_rng(0)
# A band of the globe whose two halves are equal: only a name distinguishes them.
HALF = gaussian_filter(RNG.normal(size=(60, 180)), 4, mode="wrap") > 0
WORLD = np.tile(HALF, 2)
BOUNDS = (-180, -30, 180, 30)
GAZETTEER = pd.DataFrame(
    {"name": ["Date Line", "Date"], "longitude": [180, 0], "latitude": 0}
)


def make_views(n_views, seed):
    return cut_views(WORLD, BOUNDS, n_views, widths=(45, 55), random_state=seed)


@pytest.fixture(scope="module")
def locator():
    options = {"hidden_size": 8, "max_iter": 60, "precision": None, "random_state": 0}
    return ViewportLocator(gazetteer=GAZETTEER, **options).fit(*make_views(600, 0))


@given(st.lists(st.integers(0, 359), min_size=4, max_size=4, unique=True))
def test_iou_equals_a_brute_force_count_of_grid_cells(longitudes):
    boxes = np.array(
        [
            [longitudes[0] - 180, 0, longitudes[1] - 180, 2],
            [longitudes[2] - 180, 1, longitudes[3] - 180, 3],
        ]
    )
    extents = read_extents(boxes, 2)
    assert_allclose(to_boxes(extents) % 360, boxes % 360)
    if extents[:, 2].sum() <= 360:
        cells = [
            {(x % 360, y) for x in range(w, w + (e - w) % 360) for y in range(s, n)}
            for w, s, e, n in boxes
        ]
        expected = len(cells[0] & cells[1]) / len(cells[0] | cells[1])
        assert compute_iou(*extents) == pytest.approx(expected)


def test_view_matches_its_box_across_the_antimeridian():
    x, y = np.meshgrid(np.arange(-180, 180) + 0.5, np.arange(90, -90, -1) - 0.5)
    images, boxes = cut_views(
        np.dstack([x, y]), widths=(32, 32), n_views=99, random_state=0
    )
    assert (boxes[:, 0] > boxes[:, 2]).any()
    assert_allclose(images[:, -1, 0] - 0.5, boxes[:, :2])
    assert_allclose(images[:, 0, -1] + 0.5, boxes[:, 2:])


def test_restyled_and_resized_view_is_located_up_to_its_duplicate(locator):
    images, boxes = make_views(100, 1)
    styled = (200 - images * [30, 120, 60]).repeat(2, axis=1).repeat(2, axis=2)
    predicted, expected = (
        read_extents(b, 100) for b in (locator.predict(list(styled)), boxes)
    )
    duplicates = expected + np.array([180, 0, 0, 0])
    assert (
        np.mean(
            np.fmax(
                compute_iou(predicted, expected), compute_iou(predicted, duplicates)
            )
            >= 0.5
        )
        > 0.6
    )


def test_text_disambiguates_duplicate_regions(locator):
    images, boxes = make_views(400, 1)
    crosses_meridian = boxes[:, 0] > boxes[:, 2]
    near, far = (
        locator.score(
            images[crosses_meridian],
            boxes[crosses_meridian],
            text=[text] * crosses_meridian.sum(),
        )
        for text in ("near the DATE line", "near Date")
    )
    assert near > 0.7 > 0.3 > far


def test_predict_abstains_when_precision_is_unattainable(locator, monkeypatch):
    monkeypatch.setattr(locator, "precision", 0.95)
    assert np.isnan(locator.predict(make_views(100, 1)[0])).mean() > 0.8


def test_gate_rejects_images_that_are_not_maps():
    images, boxes = make_views(60, 0)
    noise = RNG.random((80, 32, 32, 1)) ** 8
    model = ViewportLocator(
        gate=GaussianNB(), hidden_size=4, max_iter=1, precision=None
    )
    model.fit([*images, *noise[:60]], np.r_[boxes, np.full((60, 4), np.nan)])
    assert np.isnan(model.predict(noise[60:])).all()
    assert np.isfinite(model.predict(make_views(20, 1)[0])).mean() > 0.7


def test_swapped_coordinates_raise_value_error():
    with pytest.raises(ValueError, match="west, south, east and north"):
        ViewportLocator().fit(np.ones((20, 8, 8)), [[10, 100, 20, 120]] * 20)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([0, -90, 360, 90], [-180, -90, 180.00000000007, 90], 1),
        ([-170, -60, 170, 60], [10, -60, -10, 60], 320 / 360),
    ],
)
def test_iou_includes_the_overlap_on_the_far_side(first, second, expected):
    extents = read_extents(to_boxes(read_extents([first, second], 2)), 2)
    assert compute_iou(*extents) == pytest.approx(expected)


def test_views_of_any_raster_are_valid_and_boxes_are_read_by_name():
    boxes = cut_views(np.zeros((721, 1440)), n_views=2000, size=1, random_state=0)[1]
    assert np.abs(boxes[:, 1::2]).max() == 90
    frame = pd.DataFrame(boxes, columns=["west", "south", "east", "north"])
    shuffled = frame[["west", "east", "south", "north"]]
    assert_allclose(read_extents(shuffled, 2000), read_extents(boxes, 2000))


def test_palette_images_are_converted_and_a_single_image_raises(locator):
    grey = (255 * make_views(3, 1)[0][..., 0]).astype(np.uint8)
    coded = [Image.fromarray(image).convert("RGB").quantize() for image in grey]
    assert_allclose(locator.predict(coded), locator.predict(grey), atol=0.5)
    assert_allclose(locator.predict(pd.Series(list(grey))), locator.predict(grey))
    with pytest.raises(ValueError, match="single image in a list"):
        locator.predict(np.zeros((300, 400, 3)))


def test_unattainable_precision_warns(locator):
    weak = deepcopy(locator).set_params(precision=0.9)
    weak.precisions_ = weak.precisions_.clip(max=0.5)
    with pytest.warns(UserWarning, match="reach 0.50"):
        assert np.isnan(weak.predict(make_views(3, 1)[0])).all()
