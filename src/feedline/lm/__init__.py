"""From text and chats to batches for a language model: `ds.flat_map(Chat(tokenizer))`, `batch_fn=Causal()`."""

from feedline.lm.causal import Causal
from feedline.lm.chat import Chat
from feedline.lm.display import show
from feedline.lm.tokenize import Tokenize

__all__ = ["Causal", "Chat", "Tokenize", "show"]
