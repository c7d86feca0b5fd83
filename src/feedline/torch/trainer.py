"""What Hugging Face's Trainer needs in order to train from a feedline loader, and to resume it."""

from typing import TYPE_CHECKING, Any

from feedline.errors import StateError
from feedline.loader.data_loader import DataLoader

KEY = "feedline"  # in trainer_state.json, so that the position is saved with the count of steps or not at all

if TYPE_CHECKING:
    _Trainer = Any
else:
    _Trainer = object


class HuggingFaceTrainerMixin(_Trainer):  # type: ignore[misc]
    """Lets a `transformers.Trainer`, or a subclass, take a `feedline.DataLoader` as its `train_dataset`.

    The loader alone batches, shuffles and shards, and every checkpoint holds its state. List this class first:
    `class Trainer(HuggingFaceTrainerMixin, transformers.Trainer)`.

    >>> import feedline as fl
    >>> trainer = HuggingFaceTrainerMixin()
    >>> trainer.train_dataset = fl.DataLoader({"labels": [0, 1]}, 2, output="torch")
    >>> list(trainer.get_train_dataloader())
    [{'labels': tensor([0, 1])}]
    """

    _restored = False

    def get_train_dataloader(self) -> DataLoader:
        """For the Trainer to call: the loader that was given as `train_dataset`."""
        loader = self.train_dataset
        if not isinstance(loader, DataLoader):
            raise TypeError(f"train_dataset must be a feedline.DataLoader, not a {type(loader).__name__}")
        len(loader)  # raises for a Stream without steps, whose epochs the Trainer cannot count
        if loader._output[0] != "torch" and loader._builder.collate_fn is None:
            raise ValueError('the Trainer needs tensors. Give the loader output="torch"')
        return loader

    def get_resumed_dataloader(self, dataloader: DataLoader, num_batches: int) -> DataLoader:
        """For the Trainer to call: the same `dataloader`, which is past `num_batches` already."""
        if not self._restored:
            raise StateError(
                "this checkpoint is in the middle of an epoch, and holds no state of a feedline loader. Give "
                "TrainingArguments ignore_data_skip=True to begin that epoch again."
            )
        return dataloader

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> Any:
        self.state.stateful_callbacks[KEY] = {**self.train_dataset.state_dict(), "pace": self._pace()}
        return super()._save_checkpoint(*args, **kwargs)

    def _load_callback_state(self) -> None:
        saved = self.state.stateful_callbacks.pop(KEY, None)
        self._restored = saved is not None and not self.args.ignore_data_skip
        if self._restored:
            # The Trainer finds the epoch from its count of steps and these two. If they change, it finds a wrong one.
            if (pace := saved.pop("pace")) != self._pace():
                raise StateError(
                    "this checkpoint had {} batches an epoch and {} an update, and now there are {} and {}. Resume "
                    "with the same ranks, batch size and gradient accumulation, or give TrainingArguments "
                    "ignore_data_skip=True to begin at an epoch's start.".format(*pace, *self._pace())
                )
            self.train_dataset.load_state_dict(saved)
        super()._load_callback_state()

    def _pace(self) -> list[int]:
        return [len(self.train_dataset), self.args.gradient_accumulation_steps]
