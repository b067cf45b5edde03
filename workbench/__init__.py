"""Fabric Workbench: design and run AI and HPC cluster networks from a notebook.

The public names are listed in `__init__.pyi`. Each loads on first use, which keeps `import workbench` quick.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
