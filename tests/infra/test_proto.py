import pytest

import workbench as wb
from tests.infra.documents import cables, faults, named, proto, read, warned


def with_link(**entry):
    document = proto()
    document["inventory"]["links"] = named(eth=entry)
    return document


def test_names_kinds_and_hosts():
    fabric = read(proto())
    assert fabric.endpoints == ["host.0.npu.0", "host.1.npu.0"]
    assert cables(fabric) == [("host.0.nic.0", "leaf.0.port.0"), ("host.1.nic.0", "leaf.0.port.1")]
    assert fabric.nodes.filter(kind="switch").select("node", "device").rows() == [("leaf.0.crossbar", "leaf.0")]
    assert fabric.nodes["host"].to_list() == ["host.0"] * 2 + ["host.1"] * 2 + [None] * 3


@pytest.mark.parametrize(
    ("bandwidth", "options", "gbps", "warning"),
    [
        ({"gbps": "400"}, {}, 400, None),
        ({"gBs": 50}, {}, 400, None),
        ({"gts": 32}, {}, 512, "assumed 16 lanes"),
        ({"gts": 32}, {"lanes": 4}, 128, "assumed 4 lanes"),
        ({"gbps": 0}, {}, 0, "down"),
        (None, {}, 100, "assumed 100 Gb/s"),
        (None, {"link_gbps": 25}, 25, None),
        ({"gbps": 400}, {"link_gbps": 25}, 400, None),
        ({"gbps": 400}, {"gbps_by_link": {"eth": 2.5}}, 2.5, None),
    ],
)
def test_cable_rates(bandwidth, options, gbps, warning):
    fabric = read(with_link(bandwidth=bandwidth), latency_us=0, **options)
    assert fabric.links.filter(internal=False)["capacity_gbps"].to_list() == [gbps, gbps]
    about_cable = [text for text in fabric.notices if "'eth'" in text]
    assert [warning in text for text in about_cable] == ([True] if warning else [])


def test_latency_comes_from_the_description_or_the_option():
    def latencies(fabric):
        return dict(fabric.links.select("internal", "latency_us").rows())

    assert latencies(read(with_link(description="long run, latency_us=2.5"), latency_us=1)) == {False: 2.5, True: 0}
    assert latencies(read(proto(), latency_us=1)) == {False: 1, True: 0}
    assert warned(read(proto()), "no latency for the cables 'eth'")


def test_both_spellings_of_the_instances_and_a_null_kind():
    document = proto()
    document["device_instances"] = document.pop("deviceInstances")
    document["inventory"]["devices"]["HOST"]["components"]["npu"]["npu"] = None
    assert read(document).nodes.equals(read(proto()).nodes)


def test_a_repeated_connection_is_a_second_cable_with_a_warning():
    document = proto()
    document["connections"].append(document["connections"][0])
    fabric = read(document)
    assert len(cables(fabric)) == 3
    assert warned(fabric, "More than one cable ends at 'host.0.nic.0', 'leaf.0.port.0'")


def test_islands_are_named():
    document = proto()
    del document["connections"][1]
    assert warned(read(document), "2 islands")


def test_hosts_with_only_cpus():
    document = proto()
    host = document["inventory"]["devices"]["HOST"]
    host["components"]["npu"] = {"name": "npu", "count": 1, "cpu": {}}
    assert read(document).endpoints == []
    assert warned(read(document), "endpoints={device: component}")
    assert read(document, endpoints={"host": "nic"}).endpoints == ["host.0.nic.0", "host.1.nic.0"]


def test_all_faults_come_at_once_with_place_and_fix():
    document = proto()
    devices = document["inventory"]["devices"]
    devices["HOST"]["components"]["nic"]["cuont"] = devices["HOST"]["components"]["nic"].pop("count")
    devices["HOST"]["connections"] += ["npu.0.pcei.nic.0", "npu.0.pcie.nic", "npu.0.pcie.nic.1"]
    devices["SWITCH"]["name"] = "Switch"
    document["inventory"]["links"] |= named(
        slow={"bandwidth": {"gbps": 2.5}}, both={"bandwidth": {"gbps": 1, "gBs": 1}}
    )
    document["deviceInstances"] |= named(spine={"device": "SWICTH", "count": 1}, none={"device": "HOST", "count": 0})
    document["connections"] += ["host.2.nic.0.eth.leaf.0.prot.0", "none.0.nic.0.slow.spine.0.port.0"]
    expected = [
        "components.nic.cuont: unknown key 'cuont'. Did you mean 'count'?",
        "HOST.connections[1]: unknown link 'pcei'. Did you mean 'pcie'?",
        "HOST.connections[2]: 'npu.0.pcie.nic' is not a connection. Write 5 parts",
        "HOST.connections[3]: there is no nic.1",
        "SWITCH.name: 'Switch' differs from its key",
        "links.slow.bandwidth.gbps: should be a valid integer, not 2.5",
        "links.both.bandwidth: gives more than one rate",
        "spine.device: unknown device 'SWICTH'. Did you mean 'SWITCH'?",
        "none.count: should be greater than or equal to 1",
        "connections[2]: there is no host.2, as 'host' has count 2. Use host.0 to host.1",
        "connections[2]: unknown component 'prot'. Did you mean 'port'?",
    ]
    found = faults(document)
    assert len(found) == len(expected)
    for fault, words in zip(found, expected, strict=True):
        assert fault.startswith("line ")
        assert words in fault


@pytest.mark.parametrize("key", ["inventory", "deviceInstances", "connections"])
def test_a_misspelt_top_level_key_is_the_only_fault(key):
    document = proto()
    document[key[:-2] + key[-1] + key[-2]] = document.pop(key)
    (fault,) = faults(document)
    assert f"Did you mean {key!r}?" in fault


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lanes": 0}, "lanes must be"),
        ({"link_gbps": -1}, "link_gbps must be"),
        ({"gbps_by_link": 100}, "must be a dict"),
        ({"gbps_by_link": {"eht": 1}}, "Did you mean 'eth'"),
        ({"endpoints": {"HSOT": "nic"}}, "Did you mean 'HOST'"),
        ({"endpoints": {"HOST": "nix"}}, "Did you mean 'nic'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        read(proto(), **options)
