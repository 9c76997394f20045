import os

import pytest
from typer.testing import CliRunner

from bench import speed
from bench.measure import Measurement, summarise
from bench.workload import write_workload
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.models.local.hardware import Hardware


def taken(*seconds, memory=100, texts=None):
    texts = texts or {"a": "one", "b": "two"}
    return [Measurement(each, each + 5, memory, 10, "2 cores", texts) for each in seconds]


def test_ratios_are_of_medians_and_a_changed_or_missing_output_counts():
    results = summarise(
        {
            "per_benchmark": taken(30, 90, 40),
            "single_call": taken(25, 20, 30),
            "guardeval": taken(10, 1, 11, memory=50, texts={"a": "one"}),
        }
    )
    assert results["speedup_vs_per_benchmark"] == 4
    assert results["speedup_vs_single_call"] == 2.5
    assert results["identical_fraction"] == results["peak_memory_ratio"] == 0.5


def test_the_workload_has_the_suites_fraction_of_images(real_data, tmp_path):
    names = write_workload(tmp_path, real_data / "benchmark", rows=100)
    manifests = [dataset.manifest for dataset in prepare_datasets(names, tmp_path)]
    assert sum(each.rows for each in manifests) == pytest.approx(100, abs=4)
    assert sum(each.rows for each in manifests if each.has_images) == pytest.approx(31, abs=1)


@pytest.mark.parametrize(("options", "devices"), [([], "5"), (["--tensor-parallel=2"], "5,6")])
def test_every_method_gets_the_same_gpus_and_the_headline_is_the_default(
    monkeypatch, tmp_path, options, devices
):
    seen = {}

    def measure(method, arguments, *_):
        seen[method] = os.environ["CUDA_VISIBLE_DEVICES"], arguments
        return taken(1)[0]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,6,7")
    monkeypatch.setattr(speed, "detect_and_check_hardware", lambda: Hardware(("H100",) * 3, 8))
    monkeypatch.setattr("bench.measure.measure", measure)
    done = CliRunner().invoke(speed.app, ["--model=own", f"--out={tmp_path}/out.json", *options])
    assert "guardeval_speculation  1.0 s, 1.00x per_benchmark" in done.stdout
    assert seen["guardeval"] == seen["per_benchmark"] == (devices, ["own", *options])
    assert seen["single_call"] == seen["guardeval"]


def test_with_no_gpu_and_no_data_the_quickest_result_is_printed_first(monkeypatch, tmp_path):
    monkeypatch.setenv("GUARDEVAL_REAL_DATA", str(tmp_path / "absent"))
    monkeypatch.setattr(speed, "detect_and_check_hardware", lambda: Hardware((), 2))
    monkeypatch.setattr("bench.replay_models.shapes_folder", lambda name, _: name)
    monkeypatch.setattr("bench.measure.measure", lambda *_: taken(1)[0])
    done = CliRunner().invoke(speed.app, ["--rows=1", f"--out={tmp_path}/out.json"])
    assert done.exit_code == 0, done.exception
    titles = [line.partition(":")[0] for line in done.stdout.splitlines() if "requests on" in line]
    assert titles == ["h100_short_answers", "a100", "h100"]
