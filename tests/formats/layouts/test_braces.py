import pytest

from feedline.storage.braces import expanded


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("a-{008..010}.tar", ["a-008.tar", "a-009.tar", "a-010.tar"]),
        ("{9..11}", ["9", "10", "11"]),
        ("{0..10..5}", ["0", "5", "10"]),
        ("{02..0}", ["02", "01", "00"]),
        ("{b,a}/{0..1}", ["b/0", "b/1", "a/0", "a/1"]),
        ("a{,.gz}", ["a", "a.gz"]),
        ("{a}{1..}{}", []),
    ],
)
def test_braces_expand_as_in_a_shell(pattern, names):
    assert expanded(pattern) == names


def test_a_range_keeps_its_order_and_needs_every_file(put, numbers):
    put({f"{n}.jsonl": [n] for n in range(12)})
    assert numbers("d/{8..11}.jsonl") == [8, 9, 10, 11]
    assert numbers("d/{9,1*}.jsonl") == [9, 1, 10, 11]
    with pytest.raises(FileNotFoundError, match=r"d/12.jsonl"):
        numbers("d/{8..12}.jsonl")


def test_braces_may_be_part_of_a_name(put, numbers):
    put({"{1,2}/a.jsonl": [0], "1/a.jsonl": [1], "2/a.jsonl": [2]})
    assert numbers("d/{1,2}") == numbers("d/{1,2}/*.jsonl") == [0]


def test_too_long_a_range_is_refused(source):
    with pytest.raises(ValueError, match=r"stands for 10,000,000,000 paths.*Use \*"):
        source("{0..99999}/{0..99999}.tar")
