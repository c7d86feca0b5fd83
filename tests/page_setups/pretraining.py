import feedline as fl

fl.write({"input_ids": [[1, 2], [3]]}, "web/documents.jsonl")
fl.write({"input_ids": [[4], [5, 6]]}, "code/documents.jsonl")
