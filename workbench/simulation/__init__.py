"""From fabric, workload, routes and transport to the engine's arrays, and from those back to a result."""
