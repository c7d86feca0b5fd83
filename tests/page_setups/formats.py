from pathlib import Path

import feedline as fl

fl.write({"text": ["a gem", "dull"], "label": [1, 0]}, "reviews/train.jsonl.gz")
Path("clicks").mkdir()
Path("clicks/monday.csv").write_text("user,count\n007,3\n")
for split in "train", "validation":
    fl.write(fl.as_dataset({"label": ["pos", "neg"]}).encode_labels("label"), f"imdb/{split}-00000-of-00001.parquet")
