import pandas as pd
import pytest

from connharm.results.schema import SCHEMAS, described


def test_columns_come_in_the_schemas_order_and_unfilled_ones_are_empty():
    rows = pd.DataFrame({"text": ["Why."], "check": ["age"], "kind": ["skipped"]}, index=[7])
    table = SCHEMAS["notes"].table(rows)
    assert list(table.rows) == list(table.columns) == ["check", "kind", "text", "remedy"]
    assert table.rows["remedy"].isna().to_dict() == {0: True}


def test_an_optional_column_is_there_only_if_it_is_filled():
    table = SCHEMAS["graphscans"].table(pd.DataFrame({"density": [0.4]}))
    assert list(table.rows) == list(table.columns) == ["method", "scan_id", "site", "density"]


def test_an_undescribed_column_is_refused_with_the_place_to_describe_it():
    with pytest.raises(KeyError, match=r"'novel'.*results/schema\.py"):
        described({"sites": pd.DataFrame({"site": ["A"], "novel": [1]})})


def test_rewording_reaches_our_sentences_and_no_names():
    rows = pd.DataFrame({"scan_id": ["sub-a"], "reason": ["no age"], "kind": ["quality"]})
    table = SCHEMAS["excluded"].table(rows).reworded(str.upper)
    assert table.rows.iloc[0].tolist() == ["sub-a", "NO AGE", "quality"]
    assert all(text.isupper() for text in (table.description, *table.columns.values()))
