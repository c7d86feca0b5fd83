"""The steps for colour, blur, erasing and mixing beside torchvision v2: their values, and what they draw."""

from itertools import permutations

import numpy as np
import pytest

v2 = pytest.importorskip("torchvision.transforms.v2")

import torch  # noqa: E402

from feedline import image as fi  # noqa: E402
from feedline.image.step import Draw  # noqa: E402
from tests.comparison.photos import RESAMPLED, assert_near, assert_same_distribution, assorted, ours, theirs  # noqa: E402

F = v2.functional
TIMES = 3000
JITTERS = ("brightness", "contrast", "saturation", "hue")
# torchvision's names, in the order in which feedline numbers them.
OPERATIONS = "Identity Brightness Contrast Color Solarize Posterize AutoContrast Equalize Sharpness".split()  # noqa: SIM905
MOVES = ["ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"]


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    """On a busy machine, PyTorch's threads wait for each other far longer than these small calls take."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def images(shared):
    return assorted(shared)


@pytest.fixture
def small(images):
    return images["photo 1"][60:300:10, 60:380:10]


def fix_draws(monkeypatch, rows):
    monkeypatch.setattr(Draw, "__call__", lambda self, count: np.array(rows, float)[self.request.indices, :count])


@pytest.mark.parametrize(
    ("name", "amount"),
    [
        *((name, factor) for name in JITTERS[:3] for factor in (0, 0.37, 1.4, 3)),
        *(("hue", shift) for shift in (-0.5, -0.07, 0.1, 1 / 3, 0.5)),
    ],
)
def test_each_jitter(images, name, amount):
    for kind, image in images.items():
        (found,) = ours(image, fi.ColorJitter(**{name: (amount, amount)}))
        assert_near(found, theirs(image, v2.ColorJitter(**{name: (amount, amount)})), kind, levels=1)


def test_all_four_jitters_in_every_order(images, monkeypatch):
    amounts, orders = (1.31, 0.73, 1.17, -0.08), list(permutations(range(4)))
    fix_draws(monkeypatch, [[*np.argsort(order) / 4, 0, 0, 0, 0] for order in orders])
    factors = {f"{name}_factor": amount for name, amount in zip(JITTERS, amounts, strict=True)}
    for kind, image in images.items():
        results = ours(image, fi.ColorJitter(*((amount, amount) for amount in amounts)), times=len(orders))
        for found, order in zip(results, orders, strict=True):
            drawn = {"fn_idx": order, **factors}
            assert_near(found, theirs(image, lambda x, drawn=drawn: v2.ColorJitter().transform(x, drawn)), kind)


@pytest.mark.parametrize(
    ("name", "arguments"), [("RandomGrayscale", ()), *(("RandomSolarize", (level,)) for level in (1, 127.5, 128, 255))]
)
def test_grayscale_and_solarize(images, name, arguments):
    for kind, image in images.items():
        (found,) = ours(image, getattr(fi, name)(*arguments, p=1))
        assert_near(found, theirs(image, getattr(v2, name)(*arguments, p=1)), kind, levels=1)


@pytest.mark.parametrize(("size", "sigma"), [((1, 1), 1), ((3, 3), 0.1), ((3, 3), 5), ((9, 5), 1.3), ((23, 23), 2)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_blur(images, size, sigma, dtype):
    for kind, image in images.items():
        # torchvision cannot mirror an image more than once, so it gets one that NumPy has mirrored.
        wide = np.pad(image.astype(dtype), [(12, 12), (12, 12), (0, 0)], "reflect")
        expected = theirs(wide, v2.GaussianBlur(size[::-1], sigma))[12:-12, 12:-12]
        (found,) = ours(image.astype(dtype), fi.GaussianBlur(size, sigma))
        assert_near(found, expected, kind, levels=1 if dtype is np.uint8 else 0.01)


@pytest.mark.parametrize("options", [{}, {"interpolation": v2.InterpolationMode.BILINEAR, "fill": 128}], ids=str)
@pytest.mark.parametrize("policy", ["RandAugment", "TrivialAugmentWide"])
def test_each_operation_of_a_policy(images, monkeypatch, policy, options):
    peer, names = getattr(v2, policy)(**options), OPERATIONS + MOVES
    assert sorted(names) == sorted(peer._AUGMENTATION_SPACE)
    cases = [(name, sign) for name in names for sign in (-1, 1)]
    for kind, image in images.items():
        for strength in range(31) if kind == "odd" else (9, 29):
            points = [[(names.index(name) + 0.5) / 14, 0.5 + sign / 4, (strength + 0.5) / 31] for name, sign in cases]
            fix_draws(monkeypatch, points)
            step = getattr(fi, policy)(*((1, strength) if policy == "RandAugment" else ()), **options)
            for found, (name, sign) in zip(ours(image, step, times=len(cases)), cases, strict=True):
                expected = theirs(image, operation(peer, name, sign, strength))
                clear = ... if options or "Shear" not in name else untied(image, peer, name, strength)
                share = RESAMPLED if name in MOVES else 1
                assert_near(found[clear], expected[clear], f"{kind}, {name}, {sign * strength}", share=share)


def untied(image, policy, name, strength):
    """A slope such as 0.2 moves some lines by exactly half a pixel, where rounding errors pick the nearest one."""
    slope = float(policy._AUGMENTATION_SPACE[name][0](31, 1, 1)[strength])
    y, x = np.indices(image.shape[:2])
    return abs(slope * ((y if name == "ShearX" else x) + 0.5) % 1 - 0.5) > 1e-4


def operation(policy, name, sign, strength):
    def transform(tensor):
        magnitudes, signed = policy._AUGMENTATION_SPACE[name]
        values = magnitudes(31, *tensor.shape[1:])
        amount = 0.0 if values is None else float(values[strength]) * (sign if signed else 1)
        return policy._apply_image_or_video_transform(tensor, name, amount, policy.interpolation, policy._fill)

    return transform


def measures(results, image):
    """Several numbers for each result. They are coarse, so that a rounding error moves no common outcome."""
    results = np.array(results, float)
    found = {
        "distance": abs(results - image).mean(axis=(1, 2, 3)),
        "roughness": abs(np.diff(results, axis=2)).mean(axis=(1, 2, 3)),
        "spread": results.std(axis=(1, 2, 3)),
        "red over green": (results[..., 0] - results[..., 1]).mean(axis=(1, 2)),
        "top": results[:, :6].mean(axis=(1, 2, 3)),
        "left": results[:, :, :8].mean(axis=(1, 2, 3)),
    }
    return {name: values + np.random.default_rng(0).random(len(values)) / 2 for name, values in found.items()}


RANDOM_STEPS = {
    "jitter": lambda m: m.ColorJitter(0.4, 0.4, 0.2, 0.1),
    "wide jitter": lambda m: m.ColorJitter(1.5, (0.2, 0.9), hue=(-0.1, 0.4)),
    "grayscale": lambda m: m.RandomGrayscale(),
    "solarize": lambda m: m.RandomSolarize(100),
    "blur": lambda m: m.GaussianBlur(7),
    "one operation": lambda m: m.RandAugment(1, 15),
    "RandAugment": lambda m: m.RandAugment(),
    "TrivialAugmentWide": lambda m: m.TrivialAugmentWide(),
    "erasing": lambda m: m.RandomErasing(),
    "apply": lambda m: m.RandomApply([m.RandomSolarize(100), m.RandomGrayscale(0.5)], 0.7),
    "choice": lambda m: m.RandomChoice([m.RandomSolarize(100), m.RandomGrayscale(0.5), m.GaussianBlur(5)], [1, 2, 5]),
}


@pytest.mark.parametrize("name", RANDOM_STEPS)
def test_the_results_are_distributed_alike(small, name):
    peer = RANDOM_STEPS[name](v2)
    found = measures(ours(small, RANDOM_STEPS[name](fi), times=TIMES), small)
    for measure, expected in measures([theirs(small, peer) for _ in range(TIMES)], small).items():
        assert_same_distribution(found[measure], expected, measure)


def rectangles(masks):
    """The top, left, height and width of each."""
    rows, columns = np.any(masks, axis=2), np.any(masks, axis=1)
    return rows.argmax(axis=1), columns.argmax(axis=1), rows.sum(axis=1), columns.sum(axis=1)


@pytest.mark.parametrize("size", [(31, 45), (4, 60), (2, 2), (1, 1)])
def test_erased_rectangles(size):
    white, peer = np.full((*size, 1), 255, np.uint8), v2.RandomErasing(0.9)
    found = np.array(ours(white, fi.RandomErasing(0.9), times=TIMES))[..., 0] == 0
    expected = np.array([theirs(white, peer) for _ in range(TIMES)])[..., 0] == 0
    for one, other in zip(rectangles(found), rectangles(expected), strict=True):
        assert_same_distribution(one, other)


def test_erased_values(images):
    image, normalize = images["odd"], fi.Normalize(120, 60)
    (plain,), (noisy,) = ours(image, normalize), ours(image, normalize, fi.RandomErasing(1, value="random"))
    place = [int(each[0]) for each in rectangles((plain != noisy).any(axis=2)[None])]
    assert_same_distribution(noisy[plain != noisy], torch.randn(10_000).numpy())
    (found,) = ours(image, normalize, fi.RandomErasing(1, value=(7, 8, 9)))
    value = torch.tensor([7.0, 8, 9])[:, None, None]
    assert_near(found, theirs(plain, lambda x: F.erase(x, *place, value)), levels=0)


@pytest.mark.parametrize("kind", ["MixUp", "CutMix"])
def test_mixing_with_the_draw_that_its_result_shows(images, kind):
    pixels = np.stack([images[f"photo {n}"][:131, :97].transpose(2, 0, 1) for n in range(4)]).astype(np.float32)
    pixels += np.arange(4, dtype=np.float32)[:, None, None, None] / 8  # so that no two share a value
    mix = fi.MixUpCutMix(0, 1, num_classes=5, **{"cutmix_alpha" if kind == "MixUp" else "mixup_alpha": 0})
    for seed in range(20):
        found, labels = mix((pixels, np.arange(4)), np.random.default_rng(seed))
        top, left, height, width = (int(each[0]) for each in rectangles((found != pixels)[:1, 0]))
        tensors = torch.from_numpy(pixels), torch.arange(4)
        drawn = {"labels": tensors[1], "batch_size": 4, "lam": float(labels[0, 0])}
        drawn |= {"box": (left, top, left + width, top + height), "lam_adjusted": 1 - height * width / (131 * 97)}
        for one, tensor in zip((found, labels), tensors, strict=True):
            expected = getattr(v2, kind)(num_classes=5).transform(tensor, drawn).numpy()
            assert_near(one, expected, levels=1e-4)


def test_what_mixing_draws():
    pixels, labels = np.zeros((2, 1, 21, 34), np.float32), np.arange(2)
    pixels[1] = 1
    mix, rng = fi.MixUpCutMix(0, 1, num_classes=2), np.random.default_rng(0)
    peer = v2.RandomChoice([v2.MixUp(alpha=0.8, num_classes=2), v2.CutMix(alpha=1.0, num_classes=2)])
    sides = []
    for call in lambda: mix((pixels, labels), rng), lambda: peer(torch.from_numpy(pixels), torch.from_numpy(labels)):
        mixed, shares = map(np.array, zip(*([np.asarray(part) for part in call()] for _ in range(TIMES)), strict=True))
        sides.append([shares[:, 0, 0].round(4), *rectangles(mixed[:, 0, 0] > 0)])
    for found, expected in zip(*sides, strict=True):
        assert_same_distribution(found, expected)
