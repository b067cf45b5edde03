"""Reports: one offline page of findings, figures and tables, and the ready-made ones."""
