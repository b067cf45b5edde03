import polars as pl
import pytest

import workbench as wb
from tests.support import sample
from workbench.formats.registry import role_of


@pytest.mark.parametrize(
    ("name", "prompt", "output", "span_s"),
    [
        ("mooncake-conversation.jsonl", 27_441_774, 704_602, 669.0),
        ("azure-conv.csv", 2_209_565, 529_807, 424.3),
        ("azure-code.csv", 3_973_157, 59_024, 853.1),
    ],
)
def test_published_traces_have_their_totals(name, prompt, output, span_s):
    table = wb.read_requests(sample(f"serving/{name}"))
    assert (table.height, *table.sum().row(0)[1:]) == (2000, prompt, output)
    assert (table["arrival_s"].min(), table["arrival_s"].max()) == pytest.approx((0, span_s), abs=0.05)
    assert role_of(sample(f"serving/{name}")) == "requests"


@pytest.mark.parametrize(
    "text",
    [
        "arrival_s,prompt_tokens,output_tokens\n0,10,2\n1.5,20,3\n",
        "Monday\n\nOutput Tokens;Arrival (s);Prompt tokens;user\n2;0;10;a\n\n3;1,5;20;b\n",
        "TIMESTAMP\tContextTokens\tGeneratedTokens\n2024-05-10T00:00:00Z\t10\t2\r\n2024-05-10 02:00:01.5+02:00\t20\t3",
        '{"timestamp": 500, "input_length": 10, "output_length": 2, "hash_ids": []}\n\n'
        '{"output_length": 3, "timestamp": 2000, "input_length": 20}',
        '[{"arrival_s": 0, "prompt_tokens": 10, "output_tokens": 2},\n'
        ' {"arrival_s": 1.5, "prompt_tokens": 20, "output_tokens": 3}]',
    ],
)
def test_every_spelling_gives_the_same_table(text, tmp_path):
    (path := tmp_path / "trace").write_text(text)
    assert wb.read_requests(path).rows() == [(0, 10, 2), (1.5, 20, 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("timestamp,prompt_tokens,output_tokens\n5,10,2\n", "have no unit"),
        ("arrival_s,prompt_tokens\n5,10\n", "needs a column output_tokens"),
        ("arrival_s,prompt_tokens,output_tokens\n0,ten,2\n", "'ten'"),
        ("arrival_s,prompt_tokens,output_tokens\n0,,2\n", "is empty"),
        ("arrival_s;prompt_tokens;output_tokens\n0;4.000;2\n", "thousands"),
        ("arrival_s,prompt_tokens,output_tokens\n", "no rows"),
        ('{"timestamp": 0, "input_length": 10, "output_length": 2}\n{"timestamp": 1, "inp', "line 2"),
        ("TIMESTAMP,ContextTokens,GeneratedTokens\n", "no rows"),
        ("timestamp,input_length,output_length\n0,1,1\nn/a,1,1\n5,1,1\n", "row 1, arrival_s: 'n/a'"),
        ("submit_s,gpus,duration_s\n0,8,60\n", "table of jobs"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(text, message, tmp_path):
    (path := tmp_path / "trace").write_text(text)
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.read_requests(path)


def test_another_reader_points_here(tmp_path):
    pl.DataFrame({"arrival_s": 0, "prompt_tokens": 1, "output_tokens": 1}).write_csv(path := tmp_path / "a.csv")
    with pytest.raises(wb.WorkbenchError, match=r"wb\.read_requests"):
        wb.read_fabric(path)
