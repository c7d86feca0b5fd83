import os
import re


def test_sentiment_model_passes_75_percent_on_the_dev_split_of_sst(example, shared):
    assert (shared / "sst/train.txt").exists()  # or the example would download it
    output = example("sentiment.py", env=os.environ | {"FEEDLINE_DATA": str(shared)})
    accuracy = re.fullmatch(r"accuracy ([\d.]+)% on 872 dev sentences\n", output)
    assert accuracy, output
    assert float(accuracy[1]) > 75
