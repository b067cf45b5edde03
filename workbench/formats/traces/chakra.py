"""One rank's Chakra execution trace: a graph of compute and communication nodes."""

import json
from typing import Any

import networkx as nx

from workbench.checks import number, whole_number
from workbench.errors import WorkbenchError
from workbench.formats.traces.chakra_messages import attributes_of, parse_nodes
from workbench.formats.traces.records import (
    RECEIVE,
    SEND,
    RankFile,
    RecordedCall,
    looks_like_communication,
    undescribed_communication,
)
from workbench.notices import assumption, warning
from workbench.units import S_PER_US
from workbench.workload.training.job import DEFAULT_TFLOPS

_METADATA, _COMPUTE, _SEND, _RECEIVE, _COLLECTIVE = 1, 4, 5, 6, 7
_KINDS = (
    *("all_reduce", "reduce", "all_gather", "gather", "scatter", "broadcast", "all_to_all"),
    *("reduce_scatter", "reduce_scatter", "barrier"),
)


def read_chakra(content: bytes, path: str, rank_in_name: int | None) -> RankFile:
    nodes = parse_nodes(content, path)
    if not nodes:
        raise WorkbenchError(f"{path} holds no Chakra nodes. Give the trace of a whole step.")
    return _Reader(nodes, RankFile(path, rank_in_name or 0)).file


class _Reader:
    def __init__(self, nodes: list[Any], file: RankFile) -> None:
        self.file, self._nodes = file, {node.id: node for node in nodes}
        if len(self._nodes) < len(nodes):
            raise WorkbenchError(f"{file.path} gives two nodes the same id. Give one rank's trace in each file.")
        self._attributes = {node.id: attributes_of(node) for node in nodes}
        self._groups = {name: ranks for node in nodes for name, ranks in self._groups_in(node).items()}
        on_gpu = [node for node in nodes if not self._attributes[node.id].get("is_cpu_op")]
        self._has_kernels = any(node.type == _COMPUTE for node in on_gpu)
        self._is_recorded = self._has_kernels and len(on_gpu) < len(nodes)
        if self._is_recorded:
            text = (
                "CPU operators take no time in the replay, as their recorded times overlap the kernels'. Kernels that "
                "name no stream run one after another, and a call waits for the kernel that was launched before it."
            )
            file.notices.append(assumption("recorded-chakra", text))
        if names := [node.name for node in on_gpu if node.type == _COMPUTE and looks_like_communication(node.name)]:
            file.notices.append(undescribed_communication(names))
        self._add_nodes()

    def _add_nodes(self) -> None:
        """A node that takes no time is replaced by those that it waits for."""
        stands_for: dict[int, list[int]] = {}
        queues: dict[tuple, list[int]] = {}
        awaited: set[int] = set()
        latest_kernel: list[int] = []
        for identity in self._order():
            node, attributes = self._nodes[identity], self._attributes[identity]
            after = list({place for each in node.data_deps for place in stands_for.get(each, ())})
            work = self._call(node, attributes) or self._seconds(node, attributes)
            if not work:
                stands_for[identity] = after
                continue
            # Kernels on one stream run in order, as do those that name none, and the collectives of one group.
            own_queues: list[tuple] = [("stream", attributes["stream"])] if "stream" in attributes else []
            if isinstance(work, RecordedCall):
                own_queues += [("group", work.group)] if node.type == _COLLECTIVE else []
                after += latest_kernel if self._is_recorded else []
            else:
                own_queues = own_queues or [("stream", None if self._is_recorded else f"of type {node.type}")]
                awaited.update(after)
            after += [place for queue in own_queues for place in queues.get(queue, ())]
            stands_for[identity] = [self.file.add(work, after)]
            queues.update(dict.fromkeys(own_queues, stands_for[identity]))
            if not isinstance(work, RecordedCall):
                latest_kernel = stands_for[identity]
        calls = {place for place, node in enumerate(self.file.nodes) if isinstance(node.work, RecordedCall)}
        if calls and self._has_kernels and not calls & awaited:
            text = (
                "No compute in the trace depends on a collective, as happens when a converter loses those waits. The "
                "replay therefore hides all communication that it can, and is too fast on a slow fabric."
            )
            self.file.notices.append(warning("lost-waits", text, "Give the PyTorch profiler's own trace instead."))

    def _order(self) -> list[int]:
        """By id, as far as the data dependencies allow. Recorded control dependencies form loops, so none is used."""
        edges = [(each, node.id) for node in self._nodes.values() for each in node.data_deps]
        known = [edge for edge in edges if edge[0] in self._nodes]
        if len(known) < len(edges):
            text = "Dependencies on nodes that are not in the trace are ignored."
            self.file.notices.append(warning("missing-nodes", text))
        graph = nx.DiGraph(known)
        graph.add_nodes_from(self._nodes)
        try:
            return list(nx.lexicographical_topological_sort(graph, self._turn))
        except nx.NetworkXUnfeasible:
            node = self._nodes[nx.find_cycle(graph)[0][0]]
            raise WorkbenchError(
                f"{self.file.path}: node {node.id} ({node.name!r:.80}) depends on itself through a loop of data_deps."
            ) from None

    def _turn(self, identity: int) -> tuple[bool, int]:
        """Unless the ids are a recorded order, compute that is ready goes before compute that needs another call."""
        return not self._is_recorded and self._nodes[identity].type in (_SEND, _RECEIVE, _COLLECTIVE), identity

    def _seconds(self, node: Any, attributes: dict[str, Any]) -> float:
        if node.type == _METADATA or (self._has_kernels and attributes.get("is_cpu_op")):
            return 0.0
        if node.duration_micros or not attributes.get("num_ops"):
            return node.duration_micros * S_PER_US
        text = f"Compute that has only a count of operations runs at {DEFAULT_TFLOPS:g} TFLOP/s."
        self.file.notices.append(assumption("counted-operations", text))
        return number(attributes["num_ops"], f"{self.file.path}, node {node.id}: num_ops") / DEFAULT_TFLOPS / 1e12

    def _call(self, node: Any, attributes: dict[str, Any]) -> RecordedCall | None:
        if node.type not in (_SEND, _RECEIVE, _COLLECTIVE) or attributes.get("is_cpu_op"):
            return None

        def whole(name: str, default: int | None = None) -> int:
            return whole_number(attributes.get(name, default), f"{self.file.path}, node {node.id}: {name}", least=0)

        peer = None
        if node.type != _COLLECTIVE:
            kind, peer_name = (SEND, "comm_dst") if node.type == _SEND else (RECEIVE, "comm_src")
            peer = whole(peer_name) if peer_name in attributes else None
        elif whole("comm_type") < len(_KINDS):
            kind = _KINDS[whole("comm_type")]
        else:
            raise WorkbenchError(f"{self.file.path}, node {node.id}: comm_type {whole('comm_type')} is not known.")
        group = str(attributes["pg_name"]) if attributes.get("pg_name", "") != "" else None
        return RecordedCall(
            kind,
            size_bytes=float(whole("comm_size", 0 if kind == "barrier" else None)),
            is_share=kind in ("all_gather", "gather"),
            group=group,
            members=self._groups.get(group or ""),
            peer=peer,
            tag=whole("comm_tag", 0),
            recorded_s=node.duration_micros * S_PER_US or None,
        )

    def _groups_in(self, node: Any) -> dict[str, tuple[int, ...]]:
        """An empty list of ranks is the whole job."""
        if "process_group:init" not in node.name:
            return {}
        try:
            groups = json.loads(node.inputs.values[2:-2])
            members = {str(group["pg_name"]): tuple(map(int, group["ranks"])) for group in groups}
            for group in groups:
                if not group["ranks"] and "group_size" in group:
                    self.file.job_size = int(group["group_size"])
        except (ValueError, KeyError, TypeError):
            raise WorkbenchError(f"{self.file.path}, node {node.id}: its list of process groups is damaged.") from None
        return members
