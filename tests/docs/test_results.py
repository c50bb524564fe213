"""The measured figures: one data file, and the pages and plot that are made from it."""

import publish
import pytest
import results
from PIL import Image

ADVICE = "run: python benchmarks/publish.py"


@pytest.mark.parametrize("page", publish.PAGES, ids=lambda page: page.name)
def test_the_tables_are_up_to_date(page):
    assert page.read_text() == publish.updated(page), ADVICE


def test_the_plot_is_up_to_date():
    with Image.open(publish.PLOT) as plot:
        assert plot.text["Description"] == publish.plot_data(), ADVICE


def test_each_run_is_shown_once_and_names_its_hardware():
    data = results.load()
    shown = [match[2] for page in publish.PAGES for match in publish.BLOCK.finditer(page.read_text())]
    for name in data["runs"] | data["published"]:
        assert shown.count(name) == 1, name
    assert {run["hardware"] for run in data["runs"].values()} == set(data["hardware"])


def test_speed_is_compared_with_the_peers_fastest_runtime_on_frames_of_one_size():
    rows = {
        "peer on a slow runtime": {"frame_size": "640x480", "p50_ms": 300},
        "peer on a fast runtime": {"frame_size": "640x480", "p50_ms": 100},
        "ours": {"frame_size": "640x480", "p50_ms": 50},
        "ours on smaller frames": {"frame_size": "480x360", "p50_ms": 10},
    }
    ratios = results.time_ratios(rows, "peer")
    assert ratios["ours"] == 0.5
    assert "ours on smaller frames" not in ratios


@pytest.mark.parametrize("run", ["latency", "msfnet-fast.nyuv2"])
def test_a_benchmarks_output_replaces_the_rows_of_its_run_alone(run, tmp_path, monkeypatch, capsys):
    expected = results.load()
    (tmp_path / "results.toml").write_bytes(results.FILE.read_bytes())
    monkeypatch.setattr(results, "FILE", tmp_path / "results.toml")
    print("A line of progress")
    results.print_row('a "model"', p50_ms=1.5, frame_size="640x480")
    output = capsys.readouterr().out
    with pytest.raises(SystemExit, match="no run named misspelt"):
        results.record("misspelt", output)
    with pytest.raises(SystemExit, match="no rows"):
        results.record(run, "The benchmark failed.\n")
    results.record(run, output)
    expected["runs"][run]["rows"] = {'a "model"': {"p50_ms": 1.5, "frame_size": "640x480"}}
    assert results.load() == expected
