"""Configs as people save and type them."""

import gzip
import json

import pytest
import yaml

import workbench as wb

CLEAN = """\
hosts:
- {name: Nœud é, address: 10.0.0.1}
- {name: 节点, address: 10.0.0.2}
fabric:
  choice: spine_pod_rack
  spine_pod_rack:
    pods:
    - count: 1
      pod_profile_name: [pod]
    pod_profiles:
    - name: pod
      rack: {rack_profile_names: [rack]}
    rack_profiles:
    - name: rack
      tor_uplink_ecmp_mode: random_spray
      tor_to_pod_oversubscription: '2:1'
"""
VARIANTS = {
    "clean": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "trailing blanks and empty rows": CLEAN.replace("\n", "  \n\n").encode(),
    "title": f"# Cluster B\n---\n{CLEAN}".encode(),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "web page": CLEAN.replace(" ", "\u00a0").encode(),
    "letter case": CLEAN.replace("random_spray", "Random_Spray").replace("e: spine", "e: SPINE").encode(),
    "unquoted ratio": CLEAN.replace("'2:1'", "2:1").encode(),
    "spaced ratio": CLEAN.replace("'2:1'", "'2 : 1'").encode(),
    "quoted count": CLEAN.replace("count: 1", "count: '1'").encode(),
    "one name for a list": CLEAN.replace("[pod]", "pod").encode(),
    "json": json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
    "get_config reply": json.dumps({"config": yaml.safe_load(CLEAN)}).encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_as_the_clean_file(tmp_path, variant):
    path = tmp_path / "config"
    path.write_bytes(VARIANTS[variant])
    fabric = wb.read_fabric(path)
    assert fabric.endpoints == ["Nœud é", "节点"]
    assert fabric.links["capacity_gbps"].to_list() == [100, 100, 100]
    assert fabric.nodes.filter(tier="tor")["uplink_mode"].to_list() == ["spray"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("- count: 1", "- count: 1\n      count: 2"), "line 9.*duplicate key 'count'"),
        (CLEAN.replace("hosts:", "Hosts:"), "line 1.*Did you mean 'hosts'"),
        (f"Cluster B\n{CLEAN}", "line 2: not valid YAML"),
        (CLEAN.replace("'2:1'", "\u20182:1\u2019"), "line 16.*Cannot read the ratio"),
    ],
)
def test_ambiguous_files_name_the_cause_and_the_line(tmp_path, text, words):
    path = tmp_path / "config.yaml"
    path.write_text(text, encoding="utf-8")
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.read_fabric(path)
