import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.fabric.host_lists import compress_hosts, expand_hosts
from workbench.fabric.ranks import rank_endpoints

FABRIC = wb.clos(hosts=4, hosts_per_leaf=2, gpus_per_host=2, nics_per_host=2)


def resolved(*names):
    return rank_endpoints(FABRIC, pl.Series(names)).to_list()


def test_hosts_lists_and_endpoints_mix_in_the_order_given():
    assert resolved("host3.gpu1", "HOST2.cluster.example", "host[0-1]") == [
        "host3.gpu1",
        *(f"host{host}.gpu{gpu}" for host in (2, 0, 1) for gpu in (0, 1)),
    ]
    assert resolved(3, 1) == [3, 1]


@pytest.mark.parametrize(
    ("name", "message"),
    [("host[2-4]", "no node or host 'host4'"), ("host[2-", "not a host list"), ("host1.gpu7", "'host1.gpu7'")],
)
def test_what_the_fabric_lacks_is_named(name, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        resolved(name)


@settings(derandomize=True, max_examples=60)
@given(st.sets(st.from_regex(r"(a|b-1-)?[0-9]{0,2}x?", fullmatch=True).filter(bool), min_size=1))
def test_a_compressed_list_expands_to_its_hosts(hosts):
    assert set(expand_hosts(compress_hosts(hosts))) == hosts


def test_runs_of_numbers_become_ranges():
    assert compress_hosts(["n03", "n01", "n02", "n07", "login"]) == "login,n[01-03,07]"
