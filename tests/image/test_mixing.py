import pickle

import numpy as np
import pytest

import feedline as fl
from feedline.image import MixUpCutMix

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def flat_images(count, shape=(3, 9, 11), dtype=np.float32):
    """Each image holds its label in every pixel."""
    return {
        "image": np.ones((count, *shape), dtype) * np.arange(count, dtype=dtype).reshape(-1, *[1] * len(shape)),
        "label": np.arange(count),
    }


@pytest.mark.parametrize(
    ("layout", "shape"), [("CHW", (3, 9, 11)), ("HWC", (9, 11, 3)), ("HWC", (9, 11)), ("CHW", (2, 1, 9, 11))]
)
@pytest.mark.parametrize("count", [1, 2, 5])
def test_the_labels_tell_how_much_of_each_image_there_is(layout, shape, count):
    mix, batch = MixUpCutMix("image", "label", num_classes=6, layout=layout), flat_images(count, shape)
    for seed in range(20):
        mixed = mix(batch, np.random.default_rng(seed))
        assert (mixed["label"].shape, mixed["label"].dtype) == ((count, 6), np.float32)
        assert mixed["label"].sum(axis=1) == pytest.approx(1)
        assert mixed["image"].reshape(count, -1).mean(axis=1) == pytest.approx(mixed["label"] @ np.arange(6), abs=1e-5)
        if len(shape) == 3:
            assert not np.ptp(mixed["image"], axis=1 + layout.index("C")).any()
    assert np.array_equal(batch["image"], flat_images(count, shape)["image"])


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [
        ({}, 75, 125),
        ({"mixup_alpha": 0}, 0, 0),
        ({"cutmix_alpha": 0}, 198, 200),
        ({"mixup_alpha": 0, "cutmix_alpha": 0}, 0, 0),
    ],
)
def test_which_of_the_two_a_batch_gets(options, least, most):
    mix, rng = MixUpCutMix("image", "label", num_classes=2, **options), np.random.default_rng(0)
    assert least <= sum((mix(flat_images(2), rng)["image"] % 1).any() for _ in range(200)) <= most


def test_smoothing_spreads_its_share_over_all_classes():
    mix = MixUpCutMix(0, 1, num_classes=4, mixup_alpha=0, cutmix_alpha=0, label_smoothing=0.2)
    for labels in np.array([2]), np.eye(4)[[2]]:
        _, smooth = mix([np.zeros((1, 2, 2), np.float32), labels], np.random.default_rng(0))
        assert smooth[0] == pytest.approx([0.05, 0.05, 0.85, 0.05])


def test_a_loader_mixes_alike_on_any_workers_and_after_a_resume():
    def loader(workers):
        mix = pickle.loads(pickle.dumps(MixUpCutMix("image", "label", num_classes=11)))
        return fl.DataLoader(flat_images(11, dtype=np.float16), 2, shuffle=True, num_workers=workers, batch_fn=mix)

    first, resumed = loader(0), loader(2)
    batches = iter(first)
    next(batches)
    resumed.load_state_dict(first.state_dict())
    for batch, other in zip(batches, resumed, strict=True):
        assert batch["image"].dtype == np.float16
        np.testing.assert_equal(batch, other)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": np.array([0, 1, 2, -1])}, r'row 3, column "label": found the class -1, but with num_classes=4'),
        ({"label": np.array([4, 1, 2, 3])}, r'row 0, column "label": found the class 4'),
        ({"label": np.ones(4)}, r"takes an integer, or 4 probabilities.*float64\[2\]"),
        ({"image": np.ones((4, 5), np.float32)}, r'"image": MixUpCutMix takes a batch of images.*float32\[2, 5\]'),
    ],
)
def test_bad_batches(change, message):
    with pytest.raises(fl.DataError, match=message):
        list(fl.DataLoader(flat_images(4) | change, 2, batch_fn=MixUpCutMix("image", "label", num_classes=4)))


def test_wrong_arguments():
    with pytest.raises(ValueError, match="label_smoothing must be one number from 0 to 1"):
        MixUpCutMix("image", "label", num_classes=4, label_smoothing=2)
    with pytest.raises(fl.DataError, match='no column "y"'):
        MixUpCutMix("image", "y", num_classes=4)(flat_images(2), np.random.default_rng(0))


@pytest.mark.parametrize(("layout", "shape", "other"), [("CHW", (9, 11, 3), "HWC"), ("HWC", (3, 9, 11), "CHW")])
def test_cut_mix_refuses_images_of_the_other_layout(layout, shape, other):
    batch, rng = flat_images(2, shape), np.random.default_rng(0)
    with pytest.raises(fl.DataError, match=f'look like "{other}"'):
        MixUpCutMix("image", "label", num_classes=6, layout=layout)(batch, rng)
    only_mix_up = MixUpCutMix("image", "label", num_classes=6, cutmix_alpha=0, layout=layout)
    assert only_mix_up(batch, rng)["image"].shape == (2, *shape)
