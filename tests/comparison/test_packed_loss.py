"""Packed batches, in real models."""

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

import feedline as fl
from feedline.lm import Causal

LENGTH, IGNORED = 256, -100
# docs/fine-tuning.md lists these.
APART = "llama mistral mixtral qwen2 qwen3 qwen3_moe gemma gemma2 gemma3_text phi phi3 olmo2 granite smollm3 cohere"
APART += " gpt_oss gpt2 gpt_neox starcoder2 glm4 opt"
TOGETHER = "bloom mpt mamba"


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_packed_batch_has_the_loss_of_its_documents_one_by_one(attention, shared):
    def labelled(row):
        ids = (row["input_ids"] % 512).tolist()
        return {"input_ids": ids, "labels": [IGNORED, *ids[1:]]}

    documents = fl.read(shared / "megatron/ag_news_prompt_inputs_document.bin")[:20].map(labelled)
    padding = {"input_ids": 0, "labels": IGNORED, "position_ids": 0, "segment_ids": 0}
    packed = documents.pack(["input_ids", "labels"], LENGTH, split=False)
    (batch,) = fl.DataLoader(packed, len(packed), pad=padding, output="torch")
    segments = batch.pop("segment_ids")
    assert segments.max() > 2
    assert (segments == 0).any()

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    # Large weights, so that attending to another document shows in the loss.
    config = LlamaConfig(vocab_size=512, initializer_range=0.5, attn_implementation=attention, **sizes)
    model = LlamaForCausalLM(config).double().requires_grad_(False)

    total = targets = 0
    for row in documents:
        ids = torch.tensor([row["input_ids"]])
        total += model(ids, labels=ids).loss.item() * (ids.numel() - 1)
        targets += ids.numel() - 1
    assert model(**batch, use_cache=False).loss.item() == pytest.approx(total / targets, rel=1e-6)
    del batch["position_ids"]
    assert model(**batch, use_cache=False).loss.item() != pytest.approx(total / targets, rel=1e-4)


def difference(family, attention, flatten=False):
    """The most by which a document's logits in a packed batch differ from those that it has alone."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 4, "head_dim": 8} if family in APART.split() else {}
    sizes |= {"num_experts": 2, "num_local_experts": 2, "num_experts_per_tok": 1, "ffn_dim": 32, "sliding_window": 6}
    tokens = {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, initializer_range=0.3, **sizes, **tokens)
    model = AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval().requires_grad_(False)
    rng = np.random.default_rng(0)
    ids = [rng.integers(3, 64, length) for length in (9, 7, 5, 4, 1, 1, 10)]
    packed = fl.as_dataset({"input_ids": ids}).pack("input_ids", 16, split=False)
    (batch,) = fl.DataLoader(packed, len(packed), batch_fn=Causal(flatten=flatten), output="torch")
    logits, sizes = model(**batch).logits.flatten(0, 1), batch["cu_seq_lens_q"].diff().tolist()
    documents = zip(batch["input_ids"].ravel().split(sizes), logits.split(sizes), strict=True)
    return max((model(ids[None]).logits[0] - packed).abs().max().item() for ids, packed in documents)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("family", APART.split())
def test_causal_gives_each_document_the_logits_that_it_has_alone(family, attention):
    if family in ("gemma2", "gpt_oss") and attention == "sdpa":
        pytest.skip("transformers has no SDPA for it")
    assert difference(family, attention) < 1e-3


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_so_does_a_flattened_batch(attention):
    assert difference("llama", attention, flatten=True) < 1e-3


@pytest.mark.parametrize("family", TOGETHER.split())
def test_the_families_that_the_manual_warns_of_let_documents_see_each_other(family):
    assert difference(family, "eager") > 1e-2
