"""Train a classifier from a CSV file's path, and score it on a stratified held-out split.

python examples/iris.py iris.csv

The last column is the class, and the others are numbers.
"""

import sys

import torch

import feedline as fl

table = fl.read(sys.argv[1])
*measures, species = table.columns
flowers = table.stack("x", measures).encode_labels(species)
train, test = flowers.split([0.7, 0.3], seed=0, stratify=species)

torch.manual_seed(0)
model = torch.nn.Linear(len(measures), len(flowers.classes[species]))
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

loader = fl.DataLoader(train, batch_size=16, shuffle=True, output="torch")
for _ in range(100):  # each pass is a new epoch, in a new order
    for batch in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["x"]), batch[species]).backward()
        optimizer.step()

held_out = fl.DataLoader(test, batch_size=64, output="torch")
right = sum(int((model(batch["x"]).argmax(1) == batch[species]).sum()) for batch in held_out)
print(f"accuracy {right / len(test):.1%} on {len(test)} held-out rows of {', '.join(flowers.classes[species])}")
