"""A report's page as PDF or PNG, drawn by Chrome or Chromium."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files import PathLike, replacing

_PAGE_WIDTH_PX = 1080
_TIMEOUT_MS = 300_000
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
_FOOTER = (
    '<div style="width:100%;text-align:center;font:8px sans-serif;color:#777">'
    '<span class="title"></span> · <span class="pageNumber"></span> of <span class="totalPages"></span></div>'
)


def print_page(html: str, path: PathLike, format: str) -> Path:
    if not (find_spec("playwright") and find_spec("kaleido")):
        raise WorkbenchError("PDF and PNG need an extra. Install it with: pip install 'fabric-workbench[export]'")
    # Playwright refuses to run inside a notebook's event loop, so it gets a thread.
    with replacing(path) as temporary, ThreadPoolExecutor(1) as thread:
        temporary.write_bytes(thread.submit(_draw, html, format).result())
    return Path(path)


def _draw(html: str, format: str) -> bytes:
    from choreographer.browsers import Chromium  # Kaleido's search, so that figures and reports use one browser.
    from playwright.sync_api import Error, sync_playwright

    advice = "Install Chrome or Chromium, or set BROWSER_PATH to it. HTML needs neither."
    if not (executable := Chromium.find_browser(skip_local=False)):
        raise WorkbenchError(f"Found no browser to draw the {format.upper()}. {advice}")
    try:
        with (
            sync_playwright() as playwright,
            playwright.chromium.launch(executable_path=executable, args=_QUIET) as browser,
        ):
            size = {"width": _PAGE_WIDTH_PX, "height": 400}
            page = browser.new_page(viewport=size, offline=True, color_scheme="light", device_scale_factor=1.5)  # type: ignore[arg-type]
            page.set_default_timeout(_TIMEOUT_MS)
            page.set_content(html)
            page.wait_for_selector("main[aria-busy=false]")
            if format == "png":
                return page.screenshot(full_page=True, style=".screen-only { display: none }")
            return page.pdf(
                prefer_css_page_size=True,
                print_background=True,
                display_header_footer=True,
                header_template="<div></div>",
                footer_template=_FOOTER,
            )
    except Error as error:
        raise WorkbenchError(
            f"{executable} could not draw the report: {error.message.splitlines()[0]}. {advice}"
        ) from None
