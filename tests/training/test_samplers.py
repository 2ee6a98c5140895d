from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facebench.training.samplers import SAMPLERS, Sampler

SIZES = np.array([1, 2, 5, 500])


def labels_of(sizes):
    return np.random.default_rng(0).permutation(np.arange(len(sizes)).repeat(sizes))


@given(st.integers(8, 60), st.integers(2, 8))
def test_an_epoch_repeats_no_image(images, batch_size):
    sampler = Sampler("instance", np.arange(images) % 3, batch_size, 4, seed=3)
    epoch = np.concatenate(list(sampler.batches(0, images // batch_size)))
    assert len(set(epoch)) == len(epoch) > images - batch_size


@given(
    st.sampled_from(SAMPLERS),
    st.lists(st.integers(1, 9), min_size=8, max_size=20),
    st.integers(2, 8),
    st.integers(0, 20),
)
def test_any_step_can_be_the_first(kind, sizes, batch_size, start):
    sampler = Sampler(kind, labels_of(sizes), batch_size, 3, seed=3)
    whole = np.array(list(sampler.batches(0, 21)))
    assert whole.shape == (21, batch_size) and sampler.steps_per_epoch == sum(sizes) // batch_size
    assert np.array_equal(list(sampler.batches(start, 21)), whole[start:])
    assert dict(enumerate(sampler.draws(21))) == {
        j: (sampler.labels[whole] == j).sum() for j in range(len(sizes))
    }


@pytest.mark.parametrize(("kind", "power"), [("instance", 1), ("sqrt", 0.5), ("balanced", 0), ("pk", 0)])
def test_classes_are_drawn_as_promised_and_their_images_evenly(kind, power):
    labels = labels_of(SIZES)
    rows = np.concatenate(list(Sampler(kind, labels, 8, 4, seed=0).batches(0, 6000)))
    expected = (len(rows) * SIZES**power / (SIZES**power).sum() / SIZES)[labels]
    assert (
        abs(np.bincount(rows, minlength=len(labels)) - expected) < 5 * expected**0.5 + 0.03 * expected
    ).all()


@given(
    st.lists(st.integers(1, 9), min_size=4, max_size=12),
    st.integers(2, 4),
    st.integers(2, 6),
    st.integers(0, 99),
)
def test_a_pk_batch_has_p_people_and_repeats_an_image_only_if_it_must(sizes, people, images, seed):
    labels = labels_of(sizes)
    (rows,) = Sampler("pk", labels, people * images, images, seed).batches(0, 1)
    assert list(Counter(labels[rows]).values()) == [images] * people
    for group in rows.reshape(people, images):
        assert len(set(labels[group])) == 1 and len(set(group)) == min(images, sizes[labels[group[0]]])
