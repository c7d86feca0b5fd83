import transformers

import feedline as fl
from tests.lm.tokenizing import tokenizer as small

template = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
template += "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
words = small(["<|im_start|>", "<|im_end|>"])
tokenizer = transformers.TokenizersBackend(tokenizer_object=words, eos_token="<|im_end|>", chat_template=template)
messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello you."}]
fl.write([{"messages": messages}] * 3, "chats.jsonl")
sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes))
# A local folder of the model's name is found before the Hub is asked.
for part in tokenizer, model:
    part.save_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
