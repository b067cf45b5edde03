"""`wb.Report`."""

import re
from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from typing import Self

import plotly.graph_objects as go
import polars as pl
from plotly.basedatatypes import BaseFigure

from workbench.checks import whole_number
from workbench.display import notices_html, summary_html
from workbench.errors import WorkbenchError, choose
from workbench.files import PathLike, write_text
from workbench.notices import Notice, assumption
from workbench.reports.page.blocks import Block, Plot, Section, Table, Text
from workbench.reports.page.export import PAGE_FORMATS, TABLE_FORMATS, format_of, write_table
from workbench.reports.page.html import Contents, render_page
from workbench.reports.page.printing import print_page
from workbench.reports.page.provenance import describe_input
from workbench.tables import TableLike, as_polars
from workbench.wording import counted


class Report(Contents):
    """Findings, text, tables and figures, composed into one HTML file that needs no network.

    Headlines and findings open the page, the body follows in the order added, and inputs, settings, versions and
    assumptions close it. All text is shown as it is, never read as markup. Each `add_` method returns the report.

    Args:
        title: The page's title.
        subtitle: A line below it.

    >>> fabric = wb.clos(8, 4, oversubscription=4, latency_us=0)
    >>> result = wb.simulate(fabric, wb.all_to_all(8, "1GB"), "spray")
    >>> report = wb.Report("Uplinks").add_finding("The uplinks are full.", lead=True)
    >>> report = report.add_headline("Job time", f"{result.jct_s * 1e3:.0f} ms").add_term("Uplink", "Leaf to spine.")
    >>> report = report.add_section("Load").add_text("Every uplink carries the same.")
    >>> report = report.add_figure(wb.plot_links(result)).add_table(result.links, "Links", rows=5)
    >>> report.add_input(fabric, "fabric").add_settings(routing="spray").add_assumptions(result.notices)
    <Report 'Uplinks': 1 finding, 1 figure, 1 table>
    >>> "40 ms" in report.to_html()
    True
    >>> report.write("uplinks.html").name, report.write_tables("tables")[0].name
    ('uplinks.html', 'links.csv')
    """

    def __init__(self, title: str, subtitle: str = "") -> None:
        super().__init__(str(title), str(subtitle))

    def add_headline(self, label: str, value: object, note: str = "") -> Self:
        """A figure in large type at the top of the page.

        Args:
            label: What the figure is. It replaces an earlier headline with this label.
            value: The figure, with its unit.
            note: A few words below it.

        Returns:
            The report.
        """
        self.headlines[str(label)] = (str(value), str(note))
        return self

    def add_finding(self, text: str, *, lead: bool = False) -> Self:
        """A conclusion, for the list that opens the page.

        Args:
            text: One or two sentences.
            lead: Whether it is the decision, which comes first, in large type, in the place of an earlier one.

        Returns:
            The report.
        """
        if lead:
            self.findings[:] = [str(text), *(finding for finding in self.findings if finding not in (self.lead, text))]
            self.lead = str(text)
        elif str(text) not in self.findings:
            self.findings.append(str(text))
        return self

    def add_term(self, term: str, meaning: str) -> Self:
        """Explain a word that the findings use, once, just below them.

        Args:
            term: The word.
            meaning: A sentence or two.

        Returns:
            The report.
        """
        self.terms[str(term)] = str(meaning)
        return self

    def add_section(self, title: str) -> Self:
        """A heading, which the page's contents link to.

        Args:
            title: The heading.

        Returns:
            The report.
        """
        return self._add(Section(str(title)))

    def add_text(self, text: str, *, code: bool = False) -> Self:
        """Running text.

        Args:
            text: Paragraphs, with a blank line between them.
            code: Whether to keep its lines, in fixed width.

        Returns:
            The report.
        """
        return self._add(Text(str(text), code))

    def add_table(
        self, table: TableLike, title: str = "Table", *, rows: int = 15, columns: Mapping[str, str] | None = None
    ) -> Self:
        """A table's first `rows`, with a link to all of it as CSV. Columns such as `fct_s` are shown with units.

        Args:
            table: A polars or pandas table.
            title: Its heading, and the name of its file.
            rows: How many rows the page shows.
            columns: A heading for each column to show. The CSV has all, under their own names.

        Returns:
            The report.
        """
        frame = as_polars(table, "The table")
        if not isinstance(columns, Mapping | None):
            raise WorkbenchError("columns takes a heading for each column to show, as in {'jct_s': 'job time'}.")
        headers = {choose(name, frame.columns, "column"): str(header) for name, header in (columns or {}).items()}
        stem = re.sub(r"[\W_]+", "-", str(title).casefold())[:50].strip("-") or "table"
        taken, name, nth = self.tables, stem, 1
        while name in taken:
            name = f"{stem}-{(nth := nth + 1)}"
        return self._add(Table(frame, str(title), name, whole_number(rows, "rows"), headers))

    def add_figure(self, figure: BaseFigure, caption: str = "") -> Self:
        """A plotly figure as it is now. It stays interactive.

        Args:
            figure: From a `wb.plot_` function, or your own.
            caption: A sentence below it.

        Returns:
            The report.
        """
        if not isinstance(figure, BaseFigure):
            raise WorkbenchError(f"Expected a plotly figure, such as wb.plot_fabric's, not {type(figure).__name__}.")
        return self._add(Plot(go.Figure(figure), str(caption)))

    def add_input(self, source: object, role: str = "input") -> Self:
        """Record a file or folder with its SHA-256, or an object such as a fabric with a fingerprint.

        Args:
            source: A path or an object.
            role: What it was used as, such as `"fabric"`.

        Returns:
            The report.
        """
        self.inputs.append(describe_input(source, str(role)))
        return self

    def add_settings(self, **settings: object) -> Self:
        """Record what a reader needs to repeat the work, such as `routing="spray", seed=0`.

        Args:
            settings: Names and values. Those that are None are left out.

        Returns:
            The report.
        """
        self.settings |= {name: str(value) for name, value in settings.items() if value is not None}
        return self

    def add_assumptions(self, assumptions: str | Iterable[str]) -> Self:
        """Record what was assumed, and what is doubtful, such as `result.notices`.

        Warnings stand below the findings, and assumptions close the page. Each is listed once, without its hint on
        what to pass or call, which a reader of the page cannot follow.

        Args:
            assumptions: One text, or several. Items of a result's `warnings` stay warnings.

        Returns:
            The report.
        """
        for text in [assumptions] if isinstance(assumptions, str) else assumptions:
            notice = text if isinstance(text, Notice) else assumption("note", str(text))
            listed = self.assumptions if notice.is_assumption else self.warnings
            if notice not in listed:
                listed.append(notice)
        return self

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """The whole tables, by the file names that `write_tables` gives them."""
        return {block.name: block.frame for block in self.blocks if isinstance(block, Table)}

    @property
    def figures(self) -> list[go.Figure]:
        """The figures, in order. Changes to them show in the page."""
        return [block.figure for block in self.blocks if isinstance(block, Plot)]

    def to_html(self) -> str:
        """The whole page.

        Returns:
            HTML that needs no other file.
        """
        return render_page(self)

    def write(self, path: PathLike) -> Path:
        """Write the page as `.html`, or as `.pdf` or `.png` with the `export` extra and Chrome or Chromium.

        Args:
            path: Where to write. Its ending chooses the format.

        Returns:
            The path.
        """
        format = format_of(path, PAGE_FORMATS)
        if format in ("pdf", "png"):
            return print_page(self.to_html(), path, format)
        return write_text(path, self.to_html())

    def write_tables(self, folder: PathLike, format: str = "csv") -> list[Path]:
        """Write every table in full into a folder.

        Args:
            folder: It is made if need be.
            format: `"csv"` or `"parquet"`.

        Returns:
            The path of each file.
        """
        format, target = choose(format, TABLE_FORMATS, "table format"), Path(folder).expanduser()
        try:
            target.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WorkbenchError(f"Cannot make the folder {folder}: {error.strerror}. Give another.") from None
        return [write_table(table, target / f"{name}.{format}") for name, table in self.tables.items()]

    def _add(self, block: Block) -> Self:
        self.blocks.append(block)
        return self

    def _facts(self) -> str:
        counts = {"finding": self.findings, "figure": self.figures, "table": self.tables}
        return ", ".join(counted(len(items), noun) for noun, items in counts.items())

    def __repr__(self) -> str:
        return f"<Report {self.title!r}: {self._facts()}>"

    def _repr_html_(self) -> str:
        lead = f"<p><b>{escape(self.lead)}</b></p>" if self.lead in self.findings and self.lead else ""
        findings = "".join(f"<li>{escape(finding)}</li>" for finding in self.findings if finding != self.lead)
        return f"{summary_html(self.title, self._facts())}{lead}<ul>{findings}</ul>{notices_html(self.warnings)}"
