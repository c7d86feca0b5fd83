"""From text and chats to batches for a language model: `ds.map(Tokenize("text", tokenizer))`."""

from feedline.lm.tokenize import Tokenize

__all__ = ["Tokenize"]
