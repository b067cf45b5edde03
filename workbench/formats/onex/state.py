"""ONEx's state document, which starts and stops chaos items by name."""

from typing import Any

from workbench.formats.onex.schema import Config, State
from workbench.formats.validation import FaultReport

StoppedItems = dict[str, frozenset[str]]
"""The names of the stopped items under each key of `chaos`."""

_NAMES_KEY = {"background_traffic": "flow_names", "drop_frames": "config_names"}


def changed_state(stopped: StoppedItems, document: Any, config: Config) -> StoppedItems:
    """`stopped` after a state document's changes. An empty list of names stands for all."""
    report = FaultReport("The state")
    state = report.require(State, document)
    changed = {}
    for kind, known in _item_names(config).items():
        now = stopped.get(kind, frozenset())
        for position, change in enumerate(getattr(state.chaos, kind)):
            names = getattr(change, _NAMES_KEY[kind]) or known
            for name in names:
                if name not in known:
                    report.add_unknown(("chaos", kind, position, _NAMES_KEY[kind]), f"{kind} item", name, known)
            now = now.union(names) if change.state == "stopped" else now.difference(names)
        changed[kind] = now
    report.raise_any()
    return changed


def state_document(stopped: StoppedItems, config: Config) -> dict[str, Any]:
    """An entry for each named chaos item."""
    return {
        "chaos": {
            kind: [
                {_NAMES_KEY[kind]: [name], "state": "stopped" if name in stopped.get(kind, ()) else "started"}
                for name in names
            ]
            for kind, names in _item_names(config).items()
        }
    }


def _item_names(config: Config) -> dict[str, list[str]]:
    return {
        "background_traffic": [flow.name for flow in config.chaos.background_traffic.flows if flow.name],
        "drop_frames": [drop.name for drop in config.chaos.drop_frames],
    }
