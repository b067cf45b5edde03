"""InfiniBand port counters, as each tool prints them."""
