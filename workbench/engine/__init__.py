"""The flow engine: arrays in, arrays out. It knows no names, files or dataframes."""
