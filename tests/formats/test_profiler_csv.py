import numpy as np
import pytest
import xarray as xr

import gpubench as gb

SUMMARY = """==7== NVPROF is profiling process 7, command: bin/solve -n=8
the program says "hello, world
==7== Profiling application: bin/solve -n=8
==7== Profiling result:
"Type","Time(%)","Time","Calls","Avg","Min","Max","Name"
,%,ms,,us,us,us,
"GPU activities",60.0,6.0,20,300.0,250.5,400.0,"step(int*, int)"
"GPU activities",20.0,2.0,10,200.0,100.0,300.0,"last(int*)"
"GPU activities",15.0,1.5,10,150.0,150.0,150.0,"[CUDA memcpy HtoD]"
"GPU activities",5.0,0.5,10,50.0,50.0,50.0,"[CUDA memset]"
"API calls",100.0,90.0,10,9000.0,9000.0,9000.0,"cudaMalloc"
"""
TRACE = """"Start","Duration","Grid X","Device","Name"
ms,us,,,
1.0,100.0,,"K80 (0)","[CUDA memcpy DtoH]"
2.0,500.0,4,"K80 (0)","a(int) [11]"
2.25,500.0,4,"K80 (0)","a(int) [12]"
2.0,50.0,4,"K80 (1)","b(int) [13]"
1.5,7.0,,,"cudaFree"
"""
DETAILS = """==PROF== Connected to process 5
a program's "output, with commas
"ID","Process ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value","Rule Name"
"0","5","void add<int>(int *)","Speed","Duration","usecond","12.50",
"0","5","void add<int>(int *)","Speed","Memory Throughput","%","40.25",
==PROF== Profiling "add": 0%....50%....100% - 9 passes
"0","5","void add<int>(int *)","Memory","Memory Throughput","Gbyte/second","1,200.50",
"0","5","void add<int>(int *)","Speed","","","","Bottleneck"
"1","5","fill","Speed","Duration","ns","81,120",
"1","5","fill","Speed","Memory Throughput","%","n/a",
"""  # noqa: E501
RAW = """"ID","Process Name","Kernel Name","Device","device__attribute_display_name","gpu__time_duration.sum"
"","","","","","ns"
"0","solve","fill","0","H100","{}"
"""  # noqa: E501


def test_an_nvprof_summary_keeps_kernels_apart_from_copies_and_calls(load_text):
    ds = load_text(SUMMARY).isel(trial=0)
    assert ds.kernel.values.tolist() == ["step(int*, int)", "last(int*)"]
    np.testing.assert_allclose([*ds.kernel_time, ds.time], [6e-3, 2e-3, 8e-3])
    np.testing.assert_allclose(
        [ds.upload_time, ds.CUDA_memset_time, ds.api_time, ds.shortest_launch[0]],
        [1.5e-3, 5e-4, 0.09, 250.5e-6],
    )
    assert (ds.app, ds.launches.values.tolist()) == ("solve", [20, 10])
    assert "the whole profile" in ds.timer.item()


def test_solves_turns_totals_into_means(load_text):
    ds = load_text(SUMMARY, solves=10)
    np.testing.assert_allclose(
        [ds.time[0], ds.upload_time[0], ds.launches[0, 0]], [8e-4, 1.5e-4, 2]
    )
    assert "10 solves, as a mean" in ds.timer.item()


def test_older_summaries_have_no_type_and_may_follow_each_other(load_text):
    header = '"Time(%)","Time","Calls","Avg","Min","Max","Name"\n%,s,,s,s,s,\n'
    run = f'==1== Profiling result:\n{header}99,2,1,2,2,2,"k"\n==1== API calls:\n{header}'
    ds = load_text((run + '99,5,1,5,5,5,"cudaFree"\n') * 2)
    assert (ds.time.values.tolist(), ds.api_time.values.tolist()) == ([2, 2], [5, 5])


def test_units_may_stand_in_the_cells(load_text):
    ds = load_text("Time(%),Time,Calls,Avg,Min,Max,Name\n9.5%,1.5ms,3,500us,1us,1ms,k(int*, int)")
    assert (ds.time.item(), ds.kernel.item()) == (1.5e-3, "k(int*, int)")


def test_a_range_is_not_counted_twice(load_text):
    ranges = "==7== NVTX result:\n" + SUMMARY[SUMMARY.index('"Type"') :]
    with pytest.warns(gb.GpubenchWarning, match="table on line 13 is left out"):
        xr.testing.assert_identical(load_text(SUMMARY + ranges), load_text(SUMMARY))


def test_a_trace_counts_overlapping_launches_once(load_text):
    ds = load_text(TRACE)
    assert ds.device.values.tolist() == ["K80 (0)", "K80 (1)"]
    np.testing.assert_allclose(ds.time, [750e-6, 50e-6])
    np.testing.assert_allclose(ds.kernel_time, [[1e-3, np.nan], [np.nan, 50e-6]])
    np.testing.assert_allclose([ds.download_time[0], ds.api_time[0]], [1e-4, 7e-6])


def test_nvprof_metrics_have_binary_prefixes_and_no_time(load_text):
    rows = ('"read",1.5KB/s', '"busy",25.0%', '"level","Low (2)"')
    text = '"Device","Kernel","Invocations","Metric Name","Avg"\n'
    ds = load_text(text + "".join(f'"K80","k",3,{row}\n' for row in rows))
    assert [ds[f"kernel_mean_{n}"].item() for n in ("read", "busy", "level")] == [1536, 0.25, 2]
    assert (ds.status.item(), ds.time_reason.item()) == ("ok", "nvprof timed no kernel")


def test_the_details_page_gives_a_trial_for_each_launch(load_text):
    ds = load_text(DETAILS)
    assert ds.app.values.tolist() == ["add", "fill"]
    np.testing.assert_allclose(ds.time, [12.5e-6, 81.12e-6])
    np.testing.assert_allclose(ds.kernel_time.sel(kernel="fill"), [np.nan, 81.12e-6])
    np.testing.assert_allclose(ds.Speed_Memory_Throughput, [0.4025, np.nan])
    assert (ds.Memory_Memory_Throughput[0], ds.Memory_Memory_Throughput.units) == (1.2005e12, "B/s")


def test_a_german_locale_reads_like_an_english_one(load_text):
    german = DETAILS.replace("12.50", "12,50").replace("40.25", "40,25")
    german = german.replace("1,200.50", "1.200,50").replace("81,120", "81.120")
    xr.testing.assert_identical(load_text(german), load_text(DETAILS))


@pytest.mark.parametrize(
    ("cell", "options"),
    [("81120", {}), ("81,120", {}), ("81\u202f120", {}), ("81.120", {"decimal": ","})],
)
def test_the_raw_page_groups_thousands(load_text, cell, options):
    ds = load_text(RAW.format(cell), **options)
    assert (ds.time.item(), ds.device.item()) == (pytest.approx(81.12e-6), "H100")


def test_a_profile_without_a_duration_is_not_a_failure(load_text):
    ds = load_text(RAW.format("7").replace("gpu__time_duration", "cycles"))
    assert ds.status == "ok"
    assert "gpu__time_duration.sum" in ds.time_reason.item()


def test_an_error_beside_results_is_passed_on(load_text):
    with pytest.warns(gb.GpubenchWarning, match="may lack launches.*LaunchFailed"):
        load_text(DETAILS + "==ERROR== LaunchFailed\n")


@pytest.mark.parametrize("text", [SUMMARY, TRACE, DETAILS.replace("81,120", "81120")])
def test_a_spreadsheet_changes_nothing(load_text, resaved, text):
    text = "\n".join(line for line in text.splitlines() if "program" not in line)
    xr.testing.assert_identical(load_text(resaved(text)), load_text(text))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (SUMMARY.replace(",%,ms,,us,us,us,\n", ""), "no unit for 'time'"),
        (SUMMARY[:-8], "line 11, .* not a whole row"),
        (SUMMARY.replace("6.0,20", "6.000.123,20"), "decimals or thousands"),
        ("==7== Profiling result:\nNo kernels were profiled.\n", "It says: No kernels"),
        ("==ERROR== ERR_NVGPUCTRPERM - no permission\n", "It says: .*ERR_NVGPUCTRPERM"),
        (RAW.format("81.120"), "decimals or thousands; pass decimal="),
        (RAW.format("1")[:-2], "line 3, .* cut short"),
        (RAW.format("1").replace('"ns"', '"cycle"'), "gives the duration as '1' 'cycle'"),
        (RAW.format("1").replace('"","","","","","ns"\n', ""), "row of units"),
        (DETAILS + '"1","5","fill","Speed","Duration","ns","9",\n', "a second 'Duration'"),
    ],
)
def test_a_damaged_profile_is_refused(load_text, text, complaint):
    with pytest.raises(gb.GpubenchError, match=complaint):
        load_text(text)


def test_real_profiles_give_the_published_figures(samples):
    study = gb.load(samples / "samples/nvprof/fwb_dev_v_2_1__n_1200__b_24__t_10.csv", solves=10)
    assert (study.time.item(), study.launches.sum()) == (pytest.approx(9.52e-3, abs=5e-6), 200)
    details, raw = (gb.load(samples / f"samples/ncu/ncu_{page}.csv") for page in ("details", "raw"))
    np.testing.assert_allclose(details.time, raw.time[:2], rtol=0.01)
    assert details.dram__bytes_sum[0] == 44_243_200
    assert raw.device[0] == "NVIDIA H100 80GB HBM3"
