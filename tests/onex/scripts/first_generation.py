"""Runs under `onex-model` 0.0.1: builds a config with the client's own classes, and prints what it reads back."""

import json
import sys

import onex_model

api = onex_model.api(location=sys.argv[1])

config = api.config()
topology = config.fabric.spine_pod_rack
topology.spines.add(count=1)
topology.pods.add(count=2, pod_profile_name=["pod"])
pod = topology.pod_profiles.add(name="pod")
pod.rack.rack_profile_names = ["rack"]
topology.rack_profiles.add(name="rack", tor_to_pod_oversubscription="2:1")
api.set_config(config)

config = api.config()
config.hosts.add(name="left", address="10.0.0.1")
config.hosts.add(name="right", address="10.0.0.2")
config.dataflow.flow_profiles.add(name="data", data_size=125_000_000)
scatter = config.dataflow.workload.add(name="send").scatter
scatter.sources, scatter.destinations, scatter.flow_profile_name = ["left"], ["right"], "data"
api.set_config(config)

scatter.destinations = ["rihgt"]
try:
    api.set_config(config)
except Exception as error:
    refusal = error.args

api.run_experiment(api.experiment_request())
metrics = api.get_metrics(api.metrics_request())
flow = metrics.flow_results[0]
stored = api.get_config(api.config_request()).config
answers = {
    "refusal": refusal,
    "jct": metrics.jct,
    "flow": [flow.workload_name, flow.flow_number, flow.from_host_name, flow.to_host_name, flow.fct, flow.tcp_info.rtt],
    "stored": [stored.fabric.spine_pod_rack.pods[0].count, stored.dataflow.workload[0].scatter.destinations],
}
print(json.dumps(answers))
