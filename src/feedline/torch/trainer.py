"""What Hugging Face's Trainer needs in order to train and evaluate from feedline's loaders, and to resume."""

import copy
import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from feedline.columns.column import is_instance
from feedline.data.source import Source
from feedline.data.transforms.packing import POSITIONS, SEGMENTS
from feedline.errors import StateError, warn
from feedline.lm.causal import PER_TOKEN, Causal
from feedline.loader.data_loader import DataLoader
from feedline.loader.planners.dataset import DatasetPlanner
from feedline.loader.planners.files import EpochPlanner
from feedline.torch.evaluation import Evaluation

KEY = "feedline"  # in trainer_state.json, so that the position is saved with the count of steps or not at all
BY_HAND = """Under the Trainer, do so before train(checkpoint):
    state = json.loads(Path(checkpoint, "trainer_state.json").read_text())["stateful_callbacks"]["feedline"]
    del state["pace"]
    loader.load_state_dict(state, strict=False)"""

if TYPE_CHECKING:
    _Trainer = Any
else:
    _Trainer = object


class _Resumed(NamedTuple):
    """A restored loader has `batches` of `epoch` left. In the Trainer's own loop, that epoch is number `counted`."""

    epoch: int
    batches: int
    counted: int
    max_steps: int


class HuggingFaceTrainerMixin(_Trainer):  # type: ignore[misc]
    """Lets a `transformers.Trainer`, or a subclass such as TRL's `SFTTrainer`, take a `feedline.DataLoader`.

    As `train_dataset`, the loader alone batches, shuffles and shards. Every checkpoint holds its state, and resumes
    with any number of ranks and any gradient accumulation. As `eval_dataset`, or in `predict`, each of its rows counts
    once, and the loss is the mean over all rows, or over all labelled tokens. A packed Dataset there is batched by
    `feedline.lm.Causal`, as is any Dataset if the training loader is.

    List this class first: `class Trainer(HuggingFaceTrainerMixin, transformers.Trainer)`.

    >>> import feedline as fl
    >>> trainer = HuggingFaceTrainerMixin()
    >>> trainer.train_dataset = fl.DataLoader({"labels": [0, 1]}, 2, output="torch")
    >>> list(trainer.get_train_dataloader())
    [{'labels': tensor([0, 1])}]
    """

    _restored = False
    _saved_pace: list[int] | None = None
    _resumed: _Resumed | None = None
    _evaluation: Evaluation | None = None
    _stand_in: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if not is_instance(self, "trl.trainer.sft_trainer", "SFTTrainer"):
            super().__init__(*args, **kwargs)
            return
        # TRL takes only Hugging Face's datasets, so it gets a stand-in while it is built.
        call = inspect.signature(super().__init__).bind(*args, **kwargs).arguments
        ours = {name: call[name] for name in ("train_dataset", "eval_dataset") if _is_ours(call.get(name))}
        self._stand_in = import_module("datasets").Dataset.from_dict({"input_ids": [[0]], "labels": [[0]]})
        super().__init__(**call | dict.fromkeys(ours, self._stand_in))
        for name, dataset in ours.items():
            setattr(self, name, dataset)

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """TRL's tokenising and packing."""
        ready = dataset is self._stand_in or _is_ours(dataset)
        return dataset if ready else super()._prepare_dataset(dataset, *args, **kwargs)

    def _reject_skip_prepare_without_labels(self, datasets: dict[str, Any], *args: Any) -> None:
        theirs = {name: dataset for name, dataset in datasets.items() if not _is_ours(dataset)}
        super()._reject_skip_prepare_without_labels(theirs, *args)

    def get_train_dataloader(self) -> DataLoader:
        """For the Trainer to call: the loader that was given as `train_dataset`."""
        loader = self.train_dataset
        if not isinstance(loader, DataLoader):
            raise TypeError(f"train_dataset must be a feedline.DataLoader, not a {type(loader).__name__}")
        len(loader)  # raises for a Stream without steps, whose epochs the Trainer cannot count
        own_states = loader._planner.per_rank and loader._shard.world > 1
        if own_states and not loader._gather_state and self.args.save_strategy != "no":
            raise ValueError(
                'with shard_by="files" and steps, each rank has a state of its own, and the Trainer saves only the '
                "first rank's. Give the loader gather_state=True"
            )
        return _of_tensors(loader)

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
            self._saved_pace = saved.pop("pace")
            history = self.train_dataset._history
            # A loader whose mix has changed at this very step was given the state by hand, with strict=False.
            by_hand = history is not None and list(history.step) == [saved.get("epoch"), saved.get("step")]
            try:
                self.train_dataset.load_state_dict(saved, strict=not by_hand)
            except StateError as error:
                if "strict=False." in str(error):
                    error.add_note(BY_HAND)
                raise
        super()._load_callback_state()

    def _pace(self) -> list[int]:
        return [len(self.train_dataset), self.args.gradient_accumulation_steps]

    # The Trainer finds its place by dividing its count of updates by those of an epoch. That is wrong once the ranks or
    # the accumulation have changed, so the next three take the place from the loader.

    def _init_training_state(self, max_steps: int, updates: int, epochs: int, *args: Any) -> tuple[int, int]:
        self._restored, self._resumed = False, None
        found: tuple[int, int] = super()._init_training_state(max_steps, updates, epochs, *args)
        if not self._restored:
            return found
        loader, accumulation = self.train_dataset, self.args.gradient_accumulation_steps
        batches = _batches_left(loader)
        left = math.ceil(batches / accumulation)
        at_its_end = self.state.global_step + left  # the count of updates, after this epoch
        if self.args.max_steps > 0:
            counted = epochs - 1 - math.ceil((max_steps - at_its_end) / updates)
        else:
            counted = loader.epoch
            self.state.max_steps = max_steps = at_its_end + max_steps - (loader.epoch + 1) * updates
            if self._saved_pace != self._pace():
                warn(
                    "this checkpoint had {} batches an epoch and {} an update, and now there are {} and {}. So the run "
                    "ends at update {}, and the learning rate goes on along a schedule of that length. To keep the "
                    "schedule, give TrainingArguments max_steps.".format(
                        *self._saved_pace or (), *self._pace(), max_steps
                    )
                )
        self._resumed = _Resumed(loader.epoch, batches, counted, max_steps)
        return counted, max(0, updates - left) * accumulation

    def _prepare_for_training(self, max_steps: int, *args: Any) -> Any:
        return super()._prepare_for_training(self._resumed.max_steps if self._resumed else max_steps, *args)

    def _run_epoch(self, **given: Any) -> Any:
        if resumed := self._resumed:
            if given["epoch"] == resumed.counted:
                given["steps_in_epoch"] = steps = given["steps_trained_in_current_epoch"] + resumed.batches
                given["num_update_steps_per_epoch"] = math.ceil(steps / self.args.gradient_accumulation_steps)
            given["epoch"] += resumed.epoch - resumed.counted
            given["epochs_trained"] = resumed.epoch
        return super()._run_epoch(**given)

    def _get_dataloader(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """For `evaluate` and `predict`."""
        train = self.train_dataset
        if isinstance(dataset, DataLoader) and dataset is train:
            dataset = copy.copy(dataset)  # which has a position of its own
        elif isinstance(dataset, Source) and self._needs_causal(dataset):
            rows = dataset.keep(*(name for name in dataset.columns if name in PER_TOKEN))
            shard = train._shard if isinstance(train, DataLoader) else (self.args.process_index, self.args.world_size)
            options: dict[str, Any] = {"shard": (shard[0], shard[1]), "output": "torch"}
            dataset = DataLoader(rows, self.args.eval_batch_size, fill_last="is_real", batch_fn=Causal(), **options)
        if not isinstance(dataset, DataLoader):
            return super()._get_dataloader(dataset, *args, **kwargs)
        return Evaluation(_of_tensors(dataset), self.accelerator, self._loss_shifts_labels)

    def _needs_causal(self, source: Source) -> bool:
        """The Trainer's collators add an attention_mask, with which packed documents would see each other."""
        library = getattr(self.data_collator, "__module__", "").partition(".")[0]
        if library not in ("transformers", "trl") or getattr(self.data_collator, "mlm", False):
            return False  # the user's own collator, or one for another kind of model
        train, columns = self.train_dataset, set(source.columns)
        causal = isinstance(train, DataLoader) and isinstance(train._builder.batch_fn, Causal)
        packed = POSITIONS in columns and (SEGMENTS in columns or source._traits.packed_length is not None)
        return "input_ids" in columns and (causal or packed)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """For the Trainer to call: its own loop, in which each row of a loader counts once."""
        if not isinstance(dataloader, Evaluation):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        with _evaluating(self, dataloader):
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        loss, rows = dataloader.totals()
        if loss is not None:
            output.metrics[f"{kwargs.get('metric_key_prefix', 'eval')}_loss"] = loss
        return output._replace(num_samples=rows)

    def prediction_step(self, *args: Any, **kwargs: Any) -> Any:
        """For the Trainer to call: its own step, whose loss is counted."""
        loss, *others = super().prediction_step(*args, **kwargs)
        if self._evaluation is not None:
            self._evaluation.count(loss)
        return loss, *others


def _is_ours(dataset: Any) -> bool:
    if isinstance(dataset, dict):
        return bool(dataset) and all(map(_is_ours, dataset.values()))
    return isinstance(dataset, DataLoader | Source)


def _of_tensors(loader: DataLoader) -> DataLoader:
    own = loader._builder.user_code  # a user's collate_fn or batch_fn may make them
    if loader._output[0] != "torch" and not own:
        raise ValueError('the Trainer needs tensors. Give the loader output="torch"')
    return loader


def _batches_left(loader: DataLoader) -> int:
    """In the epoch that a loader was restored into. On other ranks, an epoch's rest has another count of batches."""
    planner, start = loader._planner, loader._passes.start
    if isinstance(planner, DatasetPlanner):
        return planner.schedule(start, loader._shard).steps
    if isinstance(planner, EpochPlanner):
        return planner._schedule(start.row, loader._shard).steps
    return max(0, len(loader) - loader.step)


@contextmanager
def _evaluating(trainer: Any, evaluation: Evaluation) -> Iterator[None]:
    """Has `evaluation` gather the Trainer's results and count its losses."""
    before = trainer.gather_function, trainer.args.average_tokens_across_devices
    trainer._evaluation, trainer.gather_function = evaluation, evaluation.gather
    trainer.args.average_tokens_across_devices = False  # so that a step's loss is the mean over its own batch
    try:
        yield
    finally:
        trainer._evaluation = None
        trainer.gather_function, trainer.args.average_tokens_across_devices = before
