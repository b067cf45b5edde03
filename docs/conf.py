"""Sphinx's settings. build_site.py gathers the pages and runs it."""

import workbench as wb

project = "Fabric Workbench"
release = wb.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]

# Docstrings mark code with single backticks, as Markdown does.
default_role = "literal"
autodoc_typehints = "none"  # Each argument is described in words instead.
autodoc_preserve_defaults = True
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False
napoleon_use_param = False
toc_object_entries_show_parents = "hide"

myst_heading_anchors = 4
nb_execution_mode = "off"
nb_merge_streams = True
copybutton_exclude = ".gp, .go"

html_theme = "furo"
html_title = project
html_static_path = ["static"]
html_css_files = ["site.css"]
html_show_copyright = html_show_sourcelink = html_copy_source = False
