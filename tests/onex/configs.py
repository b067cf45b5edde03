"""Small ONEx configs for tests. All names and addresses are made up."""

import json

import workbench as wb

GIGABIT_BYTES = 125_000_000  # 10 ms at 100 Gb/s.


def two_racks(ratio="1:1", pod_switches=1, **tor_settings):
    """Hosts a and b under one ToR, c and d under another, in the 0.0.48 shape."""
    oversubscription = {"ratio": ratio, "host_capacity": 2}
    return {
        "hosts": [{"name": name, "address": f"10.0.0.{rank + 1}"} for rank, name in enumerate("abcd")],
        "fabric": {
            "clos": {
                "pods": [{"count": 1, "pod_profile_name": "pod"}],
                "pod_profiles": [
                    {
                        "name": "pod",
                        "pod_switch": {"count": pod_switches},
                        "tors": [{"count": 2, "tor_profile_name": "rack"}],
                    }
                ],
                "tor_profiles": [{"name": "rack", "tor_to_pod_oversubscription": oversubscription, **tor_settings}],
                "host_links": [
                    {"host_name": name, "front_panel_port": rank + 1, "tor": {"switch_index": rank // 2 + 1}}
                    for rank, name in enumerate("abcd")
                ],
            }
        },
    }


def dataflow(*items, **profile):
    """A dataflow section whose one flow profile, `data`, sends a gigabit."""
    profiles = [{"name": "data", "data_size": GIGABIT_BYTES, **profile}]
    return {"dataflow": {"flow_profiles": profiles, "workload": list(items)}}


def send(sources, destinations, name="send", kind="scatter"):
    return {"name": name, kind: {"sources": [*sources], "destinations": [*destinations], "flow_profile_name": "data"}}


def among(kind, nodes, **settings):
    return {"name": kind, kind: {"nodes": [*nodes], "flow_profile_name": "data", **settings}}


def saved(folder, config):
    path = folder / "config.json"
    path.write_text(json.dumps(config, indent=1))
    return path


def ran(*configs, transport="ideal", latency_us=0, **options):
    """An experiment that has run; by default with no headers and no latency, so that times have closed forms."""
    experiment = wb.Experiment(transport=transport, latency_us=latency_us, **options)
    for config in configs:
        experiment.set_config(config)
    experiment.run_experiment()
    return experiment


def warned(holder, words):
    return any(words in warning for warning in holder.notices)
