import pytest

import workbench as wb
from tests.support import ROOT

AFTER = ROOT / "data" / "operations" / "after"
# Job 4 finds one free host under each leaf, unless it waits an hour for a whole leaf.
JOBS = "job,submit_s,hosts,duration_s\n1,0,3,3600\n2,0,3,3600\n<b>4,0,2,3600\n"


def test_the_report_gives_the_goodput_and_what_blocks_would_change(tmp_path):
    (tmp_path / "jobs.csv").write_text(JOBS)
    fabric = wb.scale_links(wb.clos(8, 4, spines=1, oversubscription=4, latency_us=0), 0.5, tier="leaf-spine")
    models = {lambda gpus: wb.all_to_all(gpus, "1GB"): 1}
    report = wb.report_replay(tmp_path / "jobs.csv", fabric, models=models, failures=False, moments=2)
    # Two of the eight hosts run at half speed.
    assert report.lead == "The jobs run at 87.5% of their best speed. They lose 12.5% to their places in the fabric."
    said = " ".join(report.findings)
    assert "job <b>4 is slowed most: on 2 hosts in 2 racks" in said
    assert "12.5%, is on 2 leaf-spine links" in said
    assert "goodput of 100.0% and wait 15 min on average, against 87.5%" in said
    assert "<b>4" not in report.to_html()


def test_a_history_and_cabling_make_this_report_and_its_study_file_makes_it_again(tmp_path):
    for name in ("sacct.txt", "ibnetdiscover.txt"):
        (tmp_path / name).write_bytes((AFTER / name).read_bytes())
    report = wb.make_report(tmp_path / "ibnetdiscover.txt", tmp_path / "sacct.txt", moments=2, models={"dense": 1})
    assert "on the nodes that they had" in report.subtitle
    (tmp_path / "study.yaml").write_text(report.study)
    assert wb.make_report(tmp_path / "study.yaml").findings == report.findings


def test_a_table_of_jobs_is_known_by_its_content(tmp_path):
    (tmp_path / "jobs.txt").write_text(JOBS)
    report = wb.make_report(tmp_path / "jobs.txt", wb.clos(8), moments=2, period=[None, "2025-01-01 00:30"])
    assert "jobs.txt. It has 3 jobs, placed by the tree rule" in report.subtitle


def test_nodes_of_another_cluster_need_a_rule():
    with pytest.raises(wb.WorkbenchError, match="--schedule tree"):
        wb.report_replay(AFTER / "sacct.txt", wb.fat_tree(8))
