"""Runs under the three 0.0.48 clients: one sets the fabric, one runs a dataflow on it, and one reads it all back."""

import json
import sys
import time

import onex_dataflowapi
import onex_fabricapi
import onex_model

fabric_api, dataflow_api, whole_api = (
    package.api(location=sys.argv[1]) for package in (onex_fabricapi, onex_dataflowapi, onex_model)
)

config = fabric_api.config()
config.layer1_profiles.add(name="fast", link_speed="speed_200_gbps")
clos = config.fabric.clos
clos.pods.add(count=1, pod_profile_name="pod")
clos.pod_profiles.add(name="pod").tors.add(count=2, tor_profile_name="rack")
clos.tor_profiles.add(name="rack").tor_to_pod_oversubscription.ratio = "4:1"
for number, name in enumerate(["left", "right", "sink"]):
    config.hosts.add(name=name, address=f"10.0.0.{number + 1}", l1_profile_name="fast")
    clos.host_links.add(host_name=name).tor.switch_index = min(number + 1, 2)
config.chaos.drop_frames.add(name="dark", link="Link P.1.1/1", percentage=50)
fabric_api.set_config(config)

config = dataflow_api.config()
config.hosts.add(name="left", address="10.0.0.1")
config.hosts.add(name="right", address="10.0.0.2")
config.dataflow.flow_profiles.add(name="data", data_size=125_000_000)
exchange = config.dataflow.workload.add(name="exchange").all_to_all
exchange.nodes, exchange.flow_profile_name = ["left", "right"], "data"
dataflow_api.set_config(config)

dataflow_api.start(dataflow_api.control_start_request())
while (status := dataflow_api.get_status(dataflow_api.control_status_request()).dataflow_status) == "started":
    time.sleep(0.2)
metrics = dataflow_api.get_metrics(dataflow_api.metrics_request())
flow = metrics.flow_results[0]

state = fabric_api.state()
state.chaos.drop_frames.add(config_names=["dark"], state="stopped")
fabric_api.set_state(state)
dataflow_api.run_experiment(dataflow_api.experiment_request())
jct_when_lit = dataflow_api.get_metrics(dataflow_api.metrics_request()).jct

try:
    whole_api.get_metrics(whole_api.metrics_request())
except Exception as error:
    refusal = error.args

state_read = whole_api.get_state().chaos.drop_frames[0].state
whole_api.set_config(whole_api.get_config())
answers = {
    "status": status,
    "jct": [metrics.jct, jct_when_lit],
    "flow": [flow.from_host_name, flow.fct, flow.bytes_tx, flow.last_timestamp, flow.tcp_info_initiator.rtt],
    "state": state_read,
    "hosts": [host.name for host in fabric_api.get_config().hosts],
    "workload": dataflow_api.get_config(dataflow_api.getconfigdetails()).dataflow.workload[0].name,
    "refusal": refusal,
}
print(json.dumps(answers))
