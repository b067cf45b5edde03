import pandas as pd
import polars as pl
import pytest

import workbench as wb
from workbench.fabric.schemas import LINKS

ROWS = [{"source": "a", "target": "b", "capacity_gbps": 400, "note": "mine"}]


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame(ROWS),
        pl.LazyFrame(ROWS),
        pd.DataFrame(ROWS),
        pd.DataFrame([*ROWS, {}]),
        {"note": ["mine"], " Source": ["a"], "TARGET": ["b"], "capacity_gbps": ["400"]},
        [*ROWS, dict.fromkeys(ROWS[0])],
    ],
)
def test_any_kind_of_table_is_typed_and_ordered(table):
    accepted = LINKS.accept(table)
    assert dict(accepted.schema) == LINKS.dtypes | {"note": pl.String}
    assert accepted.columns[-1] == "note"
    assert accepted.select(*ROWS[0]).to_dicts() == ROWS


@pytest.mark.parametrize("table", [[], {}, pl.DataFrame(), pd.DataFrame()])
def test_an_empty_table_keeps_its_columns(table):
    accepted = LINKS.accept(table)
    assert (accepted.height, dict(accepted.schema)) == (0, LINKS.dtypes)


def test_all_faults_come_at_once():
    table = {"source": ["a", None], "tagret": ["b", "c"], "capacity_gbps": ["400", "fast"], "source_port": [1.0, 1.5]}
    with pytest.raises(wb.ValidationError) as caught:
        LINKS.accept(table)
    places = [fault.place for fault in caught.value.faults]
    assert places == ["row 1, source", "column target", "row 1, capacity_gbps", "row 1, source_port"]
    assert "'tagret'" in caught.value.faults[1].fix


def test_many_rows_with_one_fault_are_counted():
    with pytest.raises(wb.ValidationError, match="990 more rows"):
        LINKS.accept([ROWS[0] | {"capacity_gbps": "{fast}"}] * 1000)


@pytest.mark.parametrize(
    "table", ["links.csv", 5, {"source": ["a"], "target": ["b", "c"]}, [ROWS[0] | {"SOURCE": "c"}]]
)
def test_what_is_no_table_is_refused(table):
    with pytest.raises(wb.WorkbenchError, match=r"fabric\.links"):
        LINKS.accept(table)


def test_an_arranged_table_has_no_empty_chunks():
    links = wb.clos(2, 2, 0).links
    arranged = LINKS.arrange(pl.concat([links.filter(tier="none"), links.filter(tier="none"), links], rechunk=False))
    assert set(arranged.n_chunks("all")) == {1}
    assert arranged.select(pl.format("{}--{}", "source", "target")).to_series().to_list() == links["link"].to_list()
