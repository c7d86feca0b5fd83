"""A byte-level BPE of 32,000 tokens that is trained on a workload's own text, as a tokenizer of transformers."""

from collections.abc import Sequence
from pathlib import Path

CALL_TEXTS = 1000


def train(folder: Path, texts: Sequence[str], specials: list[str], **named: str) -> None:
    """The `specials` get the first ids. `named` are transformers' arguments, such as `eos_token`."""
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    options = {"special_tokens": specials, "initial_alphabet": alphabet, "show_progress": False}
    bpe.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=32_000, **options))
    transformers.TokenizersBackend(tokenizer_object=bpe, **named).save_pretrained(folder / "tokenizer")


def tokenizer_in(folder: Path):
    import transformers

    return transformers.AutoTokenizer.from_pretrained(folder / "tokenizer")


def tokenize_only(tokenizer, texts: list[str]) -> None:
    """The ids never reach Python. Each call takes all cores."""
    for start in range(0, len(texts), CALL_TEXTS):
        tokenizer.backend_tokenizer.encode_batch_fast(texts[start : start + CALL_TEXTS], add_special_tokens=False)
