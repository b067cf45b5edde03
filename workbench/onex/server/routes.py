"""The routes of both ONEx generations."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from workbench.errors import WorkbenchError
from workbench.onex.server.messages import error_entries, read_body, warnings_reply
from workbench.onex.server.session import Session, finished

# Each 0.0.48 client refuses or drops the sections that are not its own.
_DATAFLOW_SECTIONS = ("hosts", "dataflow")
_FABRIC_SECTIONS = ("name", "hosts", "fabric", "layer1_profiles", "chaos", "insights", "annotations")


def first_generation(session: Session) -> APIRouter:
    """The routes of `onex_model` 0.0.1."""
    router = _run_routes(session, "0.0.1")

    @router.post("/config")
    async def set_config(request: Request) -> Response:
        return warnings_reply(request, await session.call(session.set_config, await read_body(request), None))

    @router.get("/config")
    async def get_config() -> Response:
        return JSONResponse({"config": await session.call(session.experiment.get_config)})

    return router


def dataflow_api(session: Session) -> APIRouter:
    """The routes of `onex_dataflowapi` 0.0.48."""
    router = _run_routes(session, "0.0.48")

    @router.post("/config")
    async def set_config(request: Request) -> Response:
        await session.call(session.set_config, await read_body(request), "dataflow")
        return await get_config()

    @router.get("/config")
    async def get_config() -> Response:
        return await _config_reply(session, _DATAFLOW_SECTIONS)

    @router.post("/control/start")
    async def start(request: Request) -> Response:
        await session.call(session.start)
        return warnings_reply(request, {"warnings": list(session.experiment.warnings)})

    @router.get("/control/status")
    async def get_status(request: Request) -> Response:
        status, error = session.status()
        return JSONResponse({"dataflow_status": status, "errors": error_entries(request, error) if error else []})

    return router


def fabric_api(session: Session, *, whole_config: bool) -> APIRouter:
    """The routes of `onex_fabricapi` 0.0.48, and with `whole_config` those of `onex_model` 0.0.48."""
    router = APIRouter()

    @router.put("/config")
    async def set_config(request: Request) -> Response:
        return warnings_reply(request, await session.call(session.set_config, await read_body(request), "fabric"))

    @router.get("/config")
    async def get_config() -> Response:
        return await _config_reply(session, None if whole_config else _FABRIC_SECTIONS)

    @router.put("/state")
    async def set_state(request: Request) -> Response:
        return warnings_reply(request, await session.call(session.experiment.set_state, await read_body(request)))

    @router.get("/state")
    async def get_state() -> Response:
        return JSONResponse(await session.call(session.experiment.get_state))

    if not whole_config:

        @router.post("/metrics/operations/query")
        @router.post("/metrics/operations/clear")
        async def port_metrics() -> Response:
            raise WorkbenchError(
                "A flow model has no frame or buffer counters, so there are no port metrics to query or clear. "
                "Use the dataflow API's get_metrics, or wb.Experiment(...).result.links for the bytes on each link."
            )

    return router


def _run_routes(session: Session, version: str) -> APIRouter:
    router = APIRouter()

    @router.post("/control/experiment")
    async def run_experiment(request: Request) -> Response:
        return warnings_reply(request, await finished(await session.call(session.start)))

    @router.post("/control/stop")
    async def stop(request: Request) -> Response:
        """Not one of ONEx's routes, which have no way to end a run."""
        await session.call(session.stop, "a client asked for that")
        return warnings_reply(request, {"warnings": []})

    @router.post("/results/metrics")
    async def get_metrics() -> Response:
        return await session.with_results(lambda experiment: JSONResponse(experiment.get_metrics(version)))

    return router


async def _config_reply(session: Session, sections: tuple[str, ...] | None) -> Response:
    config: dict[str, Any] = await session.call(session.experiment.get_config)
    return JSONResponse({key: value for key, value in config.items() if sections is None or key in sections})
