"""NVIDIA UFM's REST API: cabling, the static topology, and SHARP."""

import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import polars as pl

from workbench.checks import number, whole_number
from workbench.clients.http import HttpClient, Reply, StatusError, segment
from workbench.display import progress_bar
from workbench.errors import RemoteError, WorkbenchError
from workbench.fabric.core import Fabric
from workbench.files import PathLike
from workbench.formats.infiniband.cabling import build_fabric
from workbench.formats.infiniband.sharp import parse_sharp_jobs, parse_sharp_reservations
from workbench.formats.infiniband.topo_diff import parse_topo_diff
from workbench.formats.infiniband.topoconfig import parse_topoconfig, read_topoconfig, topoconfig_text
from workbench.formats.infiniband.ufm_resources import records_missing, ufm_sightings
from workbench.limits import check_limit
from workbench.notices import raise_warnings, warning
from workbench.sharp.jobs import SharpJobs
from workbench.tables import TableLike
from workbench.units import parse_guid

FIRST_POLL_S, LONGEST_POLL_S = 0.05, 2.0

_TOPOCONFIG = "static_topology/sm_topology_file"
_DIFF_REPORT = "static_topology/sm_topo_diff_report"
_SHARP = "app/sharp/resources"
# Releases differ in where they list reservations.
_RESERVATIONS = ("app/sharp/allocate_resources", "app/SHARP/allocate_resources", "resources/sharp/reservations")
_FAILED = ("completed with errors", "aborted", "failed", "canceled", "cancelled")


@dataclass(frozen=True)
class ReservationOutcome:
    """UFM's answer to a SHARP reservation.

    Attributes:
        app_id: The reservation's name.
        partial: Whether UFM did not find some of the nodes, and reserved the rest.
        message: What UFM said.

    Example:
        >>> ufm.create_reservation("training", hosts=["gpu01", "gpu02"]).partial
        False
    """

    app_id: str
    partial: bool
    message: str


class UFM(HttpClient):
    """A UFM server. Calls that change the fabric are refused unless `allow_writes=True`.

    Args:
        url: The server, such as `https://ufm.example`.
        auth: User name and password.
        token: An access token, in place of `auth`.
        certificate: A client certificate file, or a pair of certificate and key files.
        verify: `True` trusts the usual authorities, a path trusts that CA file, and `False` checks nothing.
        prefix: The API's first path segment; `ufmRestV3` with a token, and else `ufmRest`.
        timeout_s: The longest wait to connect, and for each part of an answer.
        job_timeout_s: The longest wait for a job that UFM runs in the background.
        retries: How many more times a read is tried after a lost connection or a busy server. Writes go once.
        allow_writes: Whether calls that change the fabric may be sent.

    Example:
        >>> ufm = wb.UFM("https://ufm.example", token="your-token")  # Nothing is sent until you ask for something.
        >>> ufm
        <UFM https://ufm.example/ufmRestV3, read only>
    """

    def __init__(
        self,
        url: str,
        *,
        auth: tuple[str, str] | None = None,
        token: str | None = None,
        certificate: PathLike | tuple[PathLike, PathLike] | None = None,
        verify: bool | PathLike = True,
        prefix: str | None = None,
        timeout_s: float = 30,
        job_timeout_s: float = 600,
        retries: int = 2,
        allow_writes: bool = False,
    ) -> None:
        if auth is not None and token is not None:
            raise WorkbenchError("Give auth or token, not both.")
        base = str(url).strip().rstrip("/")
        if stated := re.search(r"/(ufmRest\w*)$", base):
            base, prefix = base[: stated.start()], prefix or stated[1]
        prefix = prefix or ("ufmRest" if token is None else "ufmRestV3")
        super().__init__(
            f"{base}/{segment(prefix.strip('/'))}",
            auth=auth,
            # UFM wants the raw token after the word Basic.
            authorization=None if token is None else f"Basic {str(token).strip()}",
            certificate=certificate,
            verify=verify,
            timeout_s=timeout_s,
            retries=retries,
            allow_writes=allow_writes,
        )
        self.job_timeout_s = number(job_timeout_s, "job_timeout_s", positive=True)

    def version(self) -> str:
        """Which release of UFM the server runs.

        Returns:
            Its version, as UFM writes it.

        Example:
            >>> ufm.version()
            '6.20.0-1'
        """
        return str(_field(self.get("app/ufm_version"), "ufm_release_version"))

    def fabric(self, *, link_gbps: float | None = None, latency_us: float | None = None) -> Fabric:
        """The cabling now, from UFM's links, ports and systems.

        Args:
            link_gbps: The rate of links for which UFM gives none; by default the commonest known rate.
            latency_us: The one-way delay of each link.

        Returns:
            The fabric, as `read_fabric` gives it for saved cabling.

        Example:
            >>> len(ufm.fabric().endpoints)
            32
        """
        (links, source), notes, answers = self._all_pages("resources/links"), [], []
        for resource in ("ports", "systems"):
            try:
                answers.append(self._all_pages(f"resources/{resource}")[0])
            except StatusError as error:
                if error.status not in (403, 404):
                    raise
                answers.append(None)
                notes.append(warning("missing-resource", f"Went without UFM's {resource}: {error}"))
        sightings, assumed = ufm_sightings(links, answers[0], answers[1], source)
        fabric = build_fabric(sightings, source, notes + assumed, link_gbps=link_gbps, latency_us=latency_us)
        return fabric.replace(name=self.url.split("/")[2])

    def topoconfig(self) -> pl.DataFrame:
        """The topoconfig that is deployed.

        Returns:
            A row per cable, as `read_topoconfig` gives.

        Example:
            >>> ufm.topoconfig().columns[:2]
            ['source_guid', 'source_port']
        """
        reply = self.get(_TOPOCONFIG)
        return parse_topoconfig(reply.text, reply.source)

    def create_topoconfig(self, *, progress: bool = True) -> str:
        """Have UFM write the cabling now as a topoconfig, without deploying it.

        Args:
            progress: Whether a wait that lasts shows a progress bar.

        Returns:
            The file's path on the server.

        Example:
            >>> path = ufm.create_topoconfig()
        """
        return str(self._finish(self.send("POST", _TOPOCONFIG, changes=False), progress).get("Summary", ""))

    def deploy_topoconfig(self, cabling: Fabric | TableLike | PathLike) -> None:
        """Replace the topoconfig. The subnet manager reloads, and drops unlisted links. Needs `allow_writes=True`.

        Args:
            cabling: A fabric, a table as `read_topoconfig` gives, or a topoconfig file.

        Example:
            >>> ufm.deploy_topoconfig("data/infiniband/topoconfig.conf")
        """
        text = topoconfig_text(read_topoconfig(cabling) if isinstance(cabling, str | os.PathLike) else cabling)
        if not text:
            raise WorkbenchError("The topoconfig is empty, which would switch OpenSM to dynamic discovery. Not sent.")
        self.send("POST", "static_topology/master_topoconfig", files={"file": ("topoconfig.csv", text.encode())})

    def patch_topoconfig(self, *, progress: bool = True) -> str:
        """Have UFM bring its topoconfig up to date. The subnet manager reloads. Needs `allow_writes=True`.

        Args:
            progress: Whether a wait that lasts shows a progress bar.

        Returns:
            UFM's message.

        Example:
            >>> message = ufm.patch_topoconfig()
        """
        return str(self._finish(self.send("PATCH", _TOPOCONFIG), progress).get("Summary", ""))

    def topo_diff(self, *, hca_only: bool = False, refresh: bool = True, progress: bool = True) -> pl.DataFrame:
        """How the fabric differs from the deployed topoconfig.

        Args:
            hca_only: Report only replaced HCAs.
            refresh: False reads the last report that was made, rather than make a new one.
            progress: Whether a wait that lasts shows a progress bar.

        Returns:
            A row per cable that differs, as `diff_fabrics` gives.

        Example:
            >>> ufm.topo_diff(hca_only=True)["reason"].unique().to_list()
            ['replaced_hca']
        """
        if refresh:
            params = {"hca_only": "true" if hca_only else None}
            self._finish(self.send("POST", _DIFF_REPORT, changes=False, params=params), progress)
        reply = self.get(_DIFF_REPORT)
        diff = parse_topo_diff(reply.json(), reply.source)
        return diff.filter(reason="replaced_hca") if hca_only else diff

    def sharp_reservations(self, app_id: str | None = None) -> pl.DataFrame:
        """The SHARP reservations.

        Args:
            app_id: The name of one; by default all.

        Returns:
            A row per reserved GUID.

        Example:
            >>> guids = ufm.sharp_reservations()["guid"]
        """
        errors = []
        for path in _RESERVATIONS:
            try:
                reply = self.get(path if app_id is None else f"{path}/{segment(app_id)}")
                return parse_sharp_reservations(reply.json(), reply.source)
            except StatusError as error:
                if error.status != 404:
                    raise
                errors.append(error)
        raise errors[0]

    def create_reservation(
        self,
        app_id: str,
        *,
        hosts: Iterable[str] | None = None,
        guids: Iterable[str] | None = None,
        pkey: str | int | None = None,
        resources_limit: int | None = None,
        allow_partial: bool = True,
    ) -> ReservationOutcome:
        """Reserve SHARP for some nodes. Needs `allow_writes=True`.

        Args:
            app_id: A name for the reservation.
            hosts: Host names.
            guids: Port GUIDs, in place of `hosts`.
            pkey: The partition key.
            resources_limit: UFM's `app_resources_limit`, where -1 is no limit.
            allow_partial: With False, one absent node fails it all.

        Returns:
            Whether every node was found, and UFM's message.

        Example:
            >>> ufm.create_reservation("training", hosts=["gpu01", "gpu02"]).partial
            False
        """
        body = {"app_id": str(app_id), **_nodes(hosts, guids)}
        if pkey is not None:
            body["pkey"] = _pkey(pkey)
        if resources_limit is not None:
            body["app_resources_limit"] = whole_number(resources_limit, "resources_limit", least=-1)
        segment(app_id)  # A reservation that no address can name could never be deleted.
        return self._reserve("POST", _SHARP, app_id, body, allow_partial)

    def update_reservation(
        self,
        app_id: str,
        *,
        hosts: Iterable[str] | None = None,
        guids: Iterable[str] | None = None,
        allow_partial: bool = True,
    ) -> ReservationOutcome:
        """Set the nodes of a SHARP reservation. Needs `allow_writes=True`.

        Args:
            app_id: The reservation's name.
            hosts: Host names.
            guids: Port GUIDs, in place of `hosts`.
            allow_partial: With False, one absent node fails it all.

        Returns:
            Whether every node was found, and UFM's message.

        Example:
            >>> ufm.update_reservation("training", hosts=["gpu01"]).partial
            False
        """
        return self._reserve("PUT", f"{_SHARP}/{segment(app_id)}", app_id, _nodes(hosts, guids), allow_partial)

    def delete_reservation(self, app_id: str) -> None:
        """Release a SHARP reservation. Needs `allow_writes=True`.

        Args:
            app_id: The reservation's name.

        Example:
            >>> ufm.delete_reservation("99")
        """
        self.send("DELETE", f"{_SHARP}/{segment(app_id)}")

    def sharp_jobs(
        self,
        job_id: int | None = None,
        reservation_key: str | None = None,
        *,
        blocking: bool = True,
        progress: bool = True,
    ) -> SharpJobs:
        """The active SHARP jobs, or one of them.

        Args:
            job_id, reservation_key: Together they name one job.
            blocking: With False, UFM gathers them in a background job, which is waited for.
            progress: Whether a wait that lasts shows a progress bar.

        Returns:
            The jobs, as `read_sharp_jobs` gives them.

        Example:
            >>> ufm.sharp_jobs(58, "99").jobs["job"].to_list()
            ['99:58']
        """
        if (job_id is None) != (reservation_key is None):
            raise WorkbenchError("A SHARP job is known by job_id and reservation_key together. Give both, or neither.")
        path = f"{_SHARP}/{'jobs' if blocking else 'jobs_nb'}" + ("" if job_id is None else f"/{segment(job_id)}")
        reply = self.get(path, {"reservation_id": reservation_key})
        return parse_sharp_jobs(reply.json() if blocking else self._finish(reply, progress), reply.source)

    def job(self, job_id: str | int) -> dict[str, Any]:
        """How one of UFM's background jobs is doing.

        Args:
            job_id: The job's number.

        Returns:
            Its state as UFM gives it, with `Status` and `Summary`.

        Example:
            >>> started = ufm.send("POST", "static_topology/sm_topo_diff_report", changes=False)
            >>> ufm.job(started.json()["job_id"])["Status"]
            'Running'
        """
        reply = self.get(f"jobs/{segment(job_id)}")
        state = reply.json()
        state = state[0] if isinstance(state, list) and len(state) == 1 else state
        if not isinstance(state, dict) or "Status" not in state:
            raise RemoteError(f"{reply.source} gave no job. Check the job's id.")
        return state

    def wait(self, job_id: str | int, *, progress: bool = True) -> dict[str, Any]:
        """Poll a background job until it completes, for at most `job_timeout_s`.

        Args:
            job_id: The job's number.
            progress: Whether a wait that lasts shows a progress bar.

        Returns:
            Its last state, as `job` gives it.

        Example:
            >>> started = ufm.send("POST", "static_topology/sm_topo_diff_report", changes=False)
            >>> ufm.wait(started.json()["job_id"])["Status"]
            'Completed'
        """
        deadline_s, pause_s = time.monotonic() + self.job_timeout_s, FIRST_POLL_S
        with progress_bar(100, "UFM job", "%", show=progress) as bar:
            while True:
                state = self.job(job_id)
                status, about = str(state["Status"]).lower(), f"UFM job {job_id} ({state.get('Description')})"
                if status in _FAILED:
                    raise RemoteError(f"{about} ended as {state['Status']!r}: {state.get('Summary')!s:.300}")
                if status.startswith("completed"):
                    if status != "completed":
                        raise_warnings([warning("ufm-job", f"{about} ended as {state['Status']!r}.")])
                    return state
                if (left_s := deadline_s - time.monotonic()) <= 0:
                    raise RemoteError(
                        f"{about} is still {state['Status']!r} after {self.job_timeout_s:g} s. "
                        f"It goes on running: call wait({job_id!r}), or raise job_timeout_s."
                    )
                if isinstance(percent := state.get("Progress"), int | float) and bar.n < percent <= 100:
                    bar.update(percent - bar.n)
                time.sleep(min(pause_s, left_s))
                pause_s = min(2 * pause_s, LONGEST_POLL_S)

    def _all_pages(self, path: str) -> tuple[Any, str]:
        """A resource with the records of all its pages, and its name for messages."""
        first = self.get(path)
        answer = first.json()
        if not records_missing(answer):
            return answer, first.source
        check_limit("table_rows", records_missing(answer), f"The answer to {first.source}")
        page, page_size, number = answer["data"][:], len(answer["data"]), 1
        while page and records_missing(answer):
            number += 1
            following = self.get(path, {"page_number": number, "rpp": page_size}).json()
            earlier, page = page, following.get("data") if isinstance(following, dict) else following
            if not isinstance(page, list) or page == earlier:
                raise RemoteError(f"{first.source} is paged, but page {number} is not the next one. Try again.")
            answer["data"] += page
        return answer, first.source

    def _finish(self, started: Reply, progress: bool) -> dict[str, Any]:
        """Only the id is taken from `Location`: the job is polled on this server, whichever that header names."""
        located = re.search(r"jobs/([\w-]+)/?$", started.headers.get("Location", ""))
        return self.wait(located[1] if located else _field(started, "job_id", "ID"), progress=progress)

    def _reserve(
        self, method: str, path: str, app_id: str, body: dict[str, Any], allow_partial: bool
    ) -> ReservationOutcome:
        reply = self.send(method, path, json=body, params={"partially_alloc": None if allow_partial else "false"})
        outcome = ReservationOutcome(str(app_id), reply.status == 206, reply.text.strip())
        if outcome.partial:
            text = f"Reservation {app_id!r} is partial: UFM did not find some of its nodes."
            raise_warnings([warning("partial-reservation", text)])
        return outcome


def _field(reply: Reply, *names: str) -> Any:
    answer = reply.json()
    for name in names:
        if isinstance(answer, dict) and answer.get(name) is not None:
            return answer[name]
    raise RemoteError(f"The answer to {reply.source} has no {names[0]!r}. Check that the server is UFM.")


def _nodes(hosts: Iterable[str] | None, guids: Iterable[str] | None) -> dict[str, Any]:
    given = hosts if guids is None else guids
    if (hosts is None) == (guids is None) or not isinstance(given, Iterable):
        raise WorkbenchError("Give a list of hosts or a list of guids, and not both.")
    names = [name.strip() for name in given.split(",")] if isinstance(given, str) else list(given)
    if not names:
        raise WorkbenchError("A reservation needs at least one host or GUID.")
    if hosts is None:
        return {"port_guids": [parse_guid(guid).removeprefix("0x") for guid in names]}
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(r"[^,\s]+", name):
            raise WorkbenchError(f"{name!r} is not a host name. UFM takes names without commas or blanks.")
    return {"hosts_names": ",".join(names)}


def _pkey(pkey: str | int) -> str:
    digits = f"{pkey:x}" if isinstance(pkey, int) else str(pkey).strip().lower().removeprefix("0x")
    if not re.fullmatch("[0-9a-f]{1,4}", digits) or not 1 <= int(digits, 16) <= 0x7FFF:
        raise WorkbenchError(f"{pkey!r} is not a partition key. Give 0x1 to 0x7fff, in hexadecimal.")
    return f"0x{digits}"
