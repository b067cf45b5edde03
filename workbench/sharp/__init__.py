"""SHARP reservations, jobs and trees."""
