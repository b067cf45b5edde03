"""Tables to plotly figures. No analysis happens here."""
