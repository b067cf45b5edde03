"""Apache YuniKorn responses, state dumps and queue configs, from 0.12 to 1.9."""
