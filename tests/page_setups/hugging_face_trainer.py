import tokenizers
import transformers
import trl

import feedline as fl
from feedline.torch import HuggingFaceTrainerMixin

words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0, "good": 1, "bad": 2}, unk_token="[PAD]"))
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
rows = fl.as_dataset([{"input_ids": [1 + n % 2] * (1 + n % 5), "labels": n % 2} for n in range(100)])
train_rows, valid_rows = rows.split([3, 1])
sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=3, **sizes))
arguments = transformers.TrainingArguments("run", use_cpu=True, report_to="none", eval_strategy="epoch")
checkpoint = None

mixed, remixed = (
    fl.DataLoader(fl.mix({"a": train_rows, "b": valid_rows}, weights), 16, pad={"input_ids": 0}, output="torch")
    for weights in ([3, 1], [1, 1])
)
brief = transformers.TrainingArguments("mixed", use_cpu=True, report_to="none", max_steps=2)
type("Trainer", (HuggingFaceTrainerMixin, transformers.Trainer), {})(model, brief, train_dataset=mixed).train()
saved = "mixed/checkpoint-2"

chats = fl.as_dataset({"input_ids": [[1, 2, 1], [2, 2]] * 8, "labels": [[-100, 2, 1], [-100, 2]] * 8})
train_packed, valid_packed = chats.pack(["input_ids", "labels"], 8, split=False).split([3, 1])
language_model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=3, **sizes))
config = trl.SFTConfig("run", use_cpu=True, bf16=False, report_to="none", eval_strategy="epoch")
