"""Options that several commands have."""

from typing import Annotated

from typer import Option

NetworkOption = Annotated[
    str | None,
    Option(help="What the fabric is, if not what its file says: infiniband, roce, adaptive-ethernet or ideal."),
]
