import tokenizers

import feedline as fl

words = [f"w{n}" for n in range(50)]
tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, unk_token="w0"))
tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
tokenizer.save("tokenizer.json")
fl.write({"text": [" ".join(words[1 + n % 9 :] * 20) for n in range(400)]}, "corpus/part.parquet", shards=4)
