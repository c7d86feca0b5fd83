"""A habit from another library gets an error that names feedline's way."""

import pytest

import feedline as fl

ROWS = fl.as_dataset({"ids": [[1], [2, 3]], "y": [0, 1]})
STREAM = fl.Stream.from_generator(lambda _: ROWS)


@pytest.mark.parametrize(
    ("call", "error", "way_out"),
    [
        (lambda: ROWS.shuffle(), AttributeError, r"^a Dataset has no attribute 'shuffle'.*shuffle=True"),
        (lambda: STREAM.batch(2), AttributeError, r"^a Stream has no attribute 'batch'.*fl.DataLoader"),
        (lambda: ROWS.remove_columns("y"), AttributeError, r"keep\("),
        (lambda: ROWS.limit(1), AttributeError, "Take a slice"),
        (lambda: STREAM.split([1, 1]), AttributeError, "fl.read"),
        (lambda: STREAM.origin(0), AttributeError, r"loader.origins\(step\)"),
        (lambda: STREAM.skipped, AttributeError, "A loader skips"),
        (lambda: ROWS.colour, AttributeError, r"^a Dataset has no attribute 'colour'.$"),
        (lambda: ROWS.keep(["ids", "y"]), TypeError, r"keep\(\*names\)"),
        (lambda: fl.DataLoader(ROWS, 2, pad=["ids"]), TypeError, "a dict such as"),
        (lambda: fl.DataLoader(ROWS, 2, weights="y"), ValueError, "To balance classes"),
        (lambda: STREAM.to_arrow(), AttributeError, "fl.read"),
        (lambda: fl.DataLoader(ROWS, pin_memory=True), TypeError, "'pin_memory'.*device.*feedline.torch.DataLoader"),
        (lambda: fl.DataLoader(ROWS, sampler=[1, 0]), TypeError, "'sampler'.*weights.*feedline.torch.DataLoader"),
        (lambda: fl.DataLoader(ROWS, colour=1), TypeError, "unexpected keyword argument 'colour'$"),
        (lambda: ROWS.column("ids").shape, AttributeError, r"DataLoader\(pad="),
    ],
)
def test_the_error_names_the_way_out(call, error, way_out):
    with pytest.raises(error, match=way_out):
        call()


def test_an_attribute_error_of_the_users_own_is_not_taken_for_a_missing_attribute():
    with pytest.raises(AttributeError, match="'dict' object has no attribute 'ids'"):
        _ = ROWS.map(lambda row: row.ids).columns


def test_a_class_written_as_for_pytorch_is_told_that_it_needs_no_base():
    with pytest.raises(TypeError, match="no base class for Mine"):

        class Mine(fl.Dataset):
            def __getitem__(self, index):
                return index
