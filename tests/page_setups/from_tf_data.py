import feedline as fl

sizes = [(190 + number, 320 - number) for number in range(40)]
rows = [{"image": bytes(h * w * 3), "height": h, "width": w, "label": h % 2} for h, w in sizes]
fl.write(rows, "train/images.tfrecord", shards=2)
