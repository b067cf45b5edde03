"""The tables and headlines of the widgets. The code that a widget shows imports these, so they need no widget."""
