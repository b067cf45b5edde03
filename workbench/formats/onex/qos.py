"""Which queue ONEx traffic takes, and how links serve the queues."""

from dataclasses import dataclass, field

import polars as pl

from workbench.formats.onex.findings import Findings
from workbench.formats.onex.schema import Config
from workbench.formats.validation import KeyPath


@dataclass(frozen=True)
class Queues:
    """The defaults put all traffic in one queue."""

    scheduler: str = "fifo"
    weights: tuple[int, ...] = ()
    class_of_dscp: dict[int, int] = field(default_factory=dict)
    queue_of_class: dict[int, int] = field(default_factory=dict)

    def queue(self, dscp: int, path: KeyPath, findings: Findings) -> int:
        """An unmapped DSCP is in class 0, and an unmapped class takes the queue with its own number."""
        traffic_class = self.class_of_dscp.get(dscp, 0)
        queue = self.queue_of_class.get(traffic_class, traffic_class)
        if self.weights and queue >= len(self.weights):
            problem = f"DSCP {dscp} maps to queue {queue}, which has no weight"
            findings.add(path, problem, "Give weight_list a weight for each queue from 0.")
        return queue


def queues_of(config: Config, switches: pl.DataFrame, findings: Findings) -> Queues:
    """The scheduling that most switches have. The model has one for the whole fabric."""
    settings: dict[str, Queues] = {}
    used = dict(switches.drop_nulls("qos_profile").group_by("qos_profile").len().rows())
    for position, profile in enumerate(config.fabric.qos_profiles):
        mode, maps = profile.scheduler.scheduler_mode, profile.packet_classification
        weights = tuple(profile.scheduler.weight_list) if mode == "weighted_round_robin" else ()
        classes, queues = maps.map_dscp_to_traffic_class, maps.map_traffic_class_to_queue
        if profile.name not in used:
            findings.warn("unused-profile", "No switch uses the QoS profile {}, so it changes nothing.", profile.name)
        elif mode is None:
            if classes or queues or profile.scheduler.weight_list:
                findings.warn(
                    "no-scheduler-mode",
                    "The QoS profile {} has no scheduler_mode, so its queues act as one.",
                    profile.name,
                )
        elif mode == "weighted_round_robin" and not (weights and all(weights)):
            path = ("fabric", "qos_profiles", position, "scheduler", "weight_list")
            findings.add(path, "weighted_round_robin needs weights", "Give each queue from 0 a weight of at least 1.")
        else:
            settings[profile.name] = Queues(
                mode,
                weights,
                classes if isinstance(classes, dict) else {pair.dscp: pair.traffic_class for pair in classes},
                queues if isinstance(queues, dict) else {pair.traffic_class: pair.queue for pair in queues},
            )
    if not settings:
        return Queues()
    commonest = max(settings, key=used.__getitem__)
    if sum(used[name] for name in settings if settings[name] == settings[commonest]) < switches.height:
        findings.warn(
            "mixed-qos", "The switches differ in QoS. All links are scheduled as in the profile {}.", commonest
        )
    return settings[commonest]
