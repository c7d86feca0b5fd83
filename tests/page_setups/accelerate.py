import numpy as np
import torch
import transformers

import feedline as fl

ids = np.random.default_rng(0).integers(10, size=(200, 5))
rows, valid_rows = fl.as_dataset({"input_ids": ids, "labels": ids[:, 0] % 2}).split([3, 1])
sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=10, **sizes))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
resuming = False
