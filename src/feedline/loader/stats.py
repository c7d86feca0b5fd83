"""Where a loader's time goes."""

from dataclasses import dataclass, field

from feedline.data.traits import Traits

WAITING = 0.05  # advice is given if the loop waits for at least this share of its time


@dataclass
class Stats:
    """One pass's times, in seconds. `stages` has the time of each kind of work, summed over the threads."""

    batches: int = 0
    elapsed: float = 0.0
    start_up: float = 0.0
    waited: float = 0.0
    stages: dict[str, float] = field(default_factory=dict)

    def add(self, stage: str, seconds: float) -> None:
        self.stages[stage] = self.stages.get(stage, 0.0) + seconds

    def report(self, traits: Traits) -> str:
        if not self.batches:
            return "No batch has been handed out yet."
        share = self.waited / max(1e-9, self.elapsed - self.start_up)
        stages = sorted(((seconds, stage) for stage, seconds in self.stages.items() if seconds), reverse=True)
        total = sum(self.stages.values())
        lines = [
            f"{self.batches:,} batches in {self.elapsed:.3g} s, the first after {self.start_up:.3g} s. "
            f"Since then the loop waited for data {share:.0%} of the time.",
            *(
                f"  {stage:<14}{seconds / total:>5.0%}{seconds / self.batches * 1e3:>10.3f} ms a batch"
                for seconds, stage in stages
            ),
        ]
        if share < WAITING:
            return "\n".join([*lines, "The loader keeps up: faster data would not speed this loop up."])
        return "\n".join([*lines, f"The loop waits mostly for {stages[0][1]}. {_advice(stages[0][1], traits)}".strip()])


def _advice(stage: str, traits: Traits) -> str:
    if stage == "map":
        return "Compute it once with cache(), vectorise it with map_batches, or try num_workers."
    if stage == "map_batches":
        return "Compute it once with cache(), or try num_workers."
    if stage in ("random_map", "batch_fn") or (stage == "read" and traits.objects):
        return "Try num_workers."
    if stage == "read":
        return "If the rows fit in memory, cache() decodes them only once."
    if stage == "stream":
        return "That is reading, generators and all up to the last filter, on one thread. fl.read does it only once."
    return ""
