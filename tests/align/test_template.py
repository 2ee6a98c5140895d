import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from insightface.utils.face_align import norm_crop

from facebench.align.template import TEMPLATE, fit_similarity, warp


def test_known_vector():
    points = [(46.060, 62.026), (87.785, 60.323), (68.851, 77.656), (52.162, 99.875), (86.450, 98.648)]
    expected = [[0.953372, -0.044244, -5.526061], [0.044244, 0.953372, -7.108425]]
    assert np.allclose(fit_similarity(np.array(points)), expected, atol=1e-6)


@given(st.integers(0, 10**6))
def test_crops_equal_insightfaces(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (200, 180, 3), np.uint8)
    points = TEMPLATE * rng.uniform(0.5, 2) + rng.normal(0, 4, (5, 2))
    difference = warp(image, fit_similarity(points)).astype(int) - norm_crop(image, points)
    assert np.abs(difference).mean() < 0.05


@pytest.mark.parametrize("value", [7.0, np.nan, np.inf])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_degenerate_points_have_no_fit(value):
    assert fit_similarity(np.full((5, 2), value)) is None
