"""The figures at the head of a widget."""

from collections.abc import Mapping
from html import escape


class Headline(dict[str, str]):
    """Labelled figures, as text. Those that are None are left out, and whole numbers get their commas."""

    def __init__(self, facts: Mapping[str, object]) -> None:
        stated = {label: value for label, value in facts.items() if value is not None}
        super().__init__({label: f"{value:,}" if type(value) is int else str(value) for label, value in stated.items()})

    def __str__(self) -> str:
        return "\n".join(f"{label}: {value}" for label, value in self.items())

    def as_html(self) -> str:
        items = (f"<div><small>{escape(label)}</small><b>{escape(value)}</b></div>" for label, value in self.items())
        return f'<div class="wb-facts">{"".join(items)}</div>'
