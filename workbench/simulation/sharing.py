"""Parts of a workload that run side by side on the same GPUs, where that was probably not meant."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from workbench.fabric.core import Fabric
from workbench.notices import Notice, warning
from workbench.wording import counted, listed
from workbench.workload.training.step import TrainingStep
from workbench.workload.types import Checkpoint, Graph, Parallel, Workload

# Each member that is examined costs a search of the whole graph.
MOST_EXAMINED = 256
_HINT = "Give each part ranks of its own, as in range(32) and range(32, 64), or a slice of one wb.place_ranks."


def shared_gpus(
    fabric: Fabric, group: Parallel | Graph, nodes_of: Callable[[list[Workload]], np.ndarray]
) -> Iterator[Notice]:
    """Steps that list the same ranks may be one job's overlapping traffic. Two whole jobs cannot share a GPU."""
    if len(group.members) < 2 or (not group._jobs and all(step.is_placed for step in group._traffic)):
        return
    running = {id(job.job) for job in group._jobs if isinstance(job, TrainingStep)}
    is_endpoint = (fabric.nodes["kind"] == "endpoint").to_numpy()
    distinct = {member: nth for nth, member in enumerate(dict.fromkeys(group.members))}
    row = np.array([distinct[member] for member in group.members])

    def gpus(steps_of: Callable[[Workload], list[Workload]]) -> csr_array:
        """(distinct members, nodes): 1 where those steps of the member send or receive."""
        rows = [nodes[is_endpoint[nodes]] for nodes in map(nodes_of, map(steps_of, distinct))]
        ends = np.cumsum([0, *map(len, rows)])
        return csr_array((np.ones(ends[-1]), np.concatenate(rows), ends), (len(rows), len(is_endpoint)))

    def counting(member: Workload) -> list:
        """A checkpoint shares its step's GPUs by design."""
        steps = member._traffic
        return [s for s in steps if not (isinstance(s, Checkpoint) and (s.is_placed or id(s.follows) in running))]

    def unplaced(member: Workload) -> list[Workload]:
        of_jobs = [step for job in member._jobs if job._movable_ranks for step in job._traffic]
        return of_jobs + [step for step in counting(member) if not step.is_placed]

    jobs, loose = gpus(lambda member: [step for job in member._jobs for step in job._traffic]), gpus(unplaced)
    if loose.nnz and len(shared := _first_clash(group, row, loose, gpus(counting))):
        cause = "since ranks that are left out, or given as a count, start at the first"
    elif len(shared := _first_clash(group, row, jobs, jobs)):
        cause = "though each job computes as if it had them alone"
    else:
        return
    names = fabric.nodes["node"][shared].to_list()
    text = f"Parts that run side by side share {counted(len(names), 'GPU')} ({listed(names)}), {cause}."
    yield warning("shared-gpus", text, _HINT)


def _first_clash(group: Parallel | Graph, row: np.ndarray, claimed: csr_array, used: csr_array) -> np.ndarray:
    """The nodes that one member claims, and that another uses which neither waits for it nor is waited for."""
    edges = group.edges if isinstance(group, Graph) else np.zeros((0, 2), np.int64)
    later = csr_array((np.ones(len(edges)), tuple(edges.T)), (len(row), len(row)))
    earlier, has_rival = later.T.tocsr(), claimed @ (np.bincount(row) @ used > 1) > 0
    for member in np.flatnonzero(has_rival[row])[:MOST_EXAMINED]:
        is_beside = np.ones(len(row))
        for waits in (later, earlier):
            is_beside[breadth_first_order(waits, member, return_predecessors=False)] = 0
        nodes = claimed[[row[member]]].indices
        if len(shared := nodes[(np.bincount(row, is_beside) @ used)[nodes] > 0]):
            return shared
    return np.zeros(0, np.int64)
