"""Workloads: what runs on a fabric. They stay symbolic until `simulation` meets them with one."""
