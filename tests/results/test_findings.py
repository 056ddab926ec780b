"""Findings for points that are made up, so that every kind is reached with no GPU."""

import math
import pickle

import pandas as pd
import pytest
from explanations import ON_A_CPU, access, branch, explanation

import gpubench as gb
from gpubench.core.line_table import KernelLines
from gpubench.results.findings import diagnose, is_explanation
from gpubench.results.occupancy import LIMITS, occupancy

STRIDED = access(sectors=32, stride=1024)
CONFLICTED = access(line=4, space="local", argument="tile", wavefronts=32, stride=128)
AT_THE_CEILING = {"time": 1.05e-4}


def kinds(ds):
    return ds.gb.findings().kind.tolist()


def first(**changes):
    return diagnose(explanation(**changes)).findings[0]


def gaps(ds):
    return " ".join(diagnose(ds).gaps)


def test_a_strided_read_is_named_by_line_with_its_numbers_and_its_cure():
    table = explanation(rows=[STRIDED, access(operation="store", argument="y")]).gb.findings()
    assert table.columns[:5].tolist() == ["kind", "kernel", "line", "evidence", "advice"]
    assert table.kind.tolist() == ["uncoalesced", "memory_bound"]
    assert (table.kernel[0], table.line[0], table.basis[0]) == ("k", 3, "simulated")
    assert table.evidence[0] == (
        "Line 3 reads `x` with neighbouring work-items 1,024 bytes apart, so a warp would fetch 32 "
        "sectors for 4 sectors' worth (simulated for the H100)."
    )
    assert table.advice[0].startswith("Let the first index run along the row.")
    assert table.line[1] is pd.NA


@pytest.mark.parametrize(
    ("row", "kind", "evidence", "advice"),
    [
        (access(sectors=12, stride=12), "uncoalesced", "12 bytes apart", "array of its own"),
        (access(sectors=30, stride_share=0.01), "uncoalesced", "scattered", "renumber"),
        (access(sectors=8), "uncoalesced", "8 sectors for 4", "32 wide"),
        (CONFLICTED, "bank_conflict", "32 passes through the 32 banks where 1", "pad each row"),
        (branch(idle=0.4), "divergence", "40% of the kernel's lanes", "run of 32"),
    ],
)
def test_each_pattern_gets_its_own_advice(row, kind, evidence, advice):
    found = first(rows=[row])
    assert found.kind == kind and evidence in found.evidence and advice in found.advice


def test_a_file_is_named_without_the_users_folders():
    row = access(sectors=32)
    row.file = "/home/someone/gather.py"
    assert first(rows=[row]).evidence.startswith("Line 3 of gather.py reads")


def test_counted_evidence_is_not_called_simulated():
    found = first(rows=[access(sectors=32, stride=None, stride_share=None)], counted=True)
    assert found.basis == "measured" and "simulated" not in found.evidence


def test_misalignment_a_tail_and_a_rare_access_are_no_findings():
    rows = [access(sectors=5), branch(idle=0.002), access(line=5, sectors=32, requests=1)]
    assert kinds(explanation(rows=rows)) == ["memory_bound"]


def test_wide_vectors_side_by_side_are_coalesced():
    assert kinds(explanation(rows=[access(sectors=8, width=64, stride=64)])) == ["memory_bound"]
    assert first(rows=[access(sectors=8, width=64, stride=4096)]).kind == "uncoalesced"


def test_the_fault_that_wastes_most_comes_first():
    mild = access(line=4, space="local", wavefronts=4, stride=16)
    assert kinds(explanation(rows=[mild, STRIDED]))[:2] == ["uncoalesced", "bank_conflict"]
    mild = access(sectors=12, stride=12)
    assert kinds(explanation(rows=[mild, CONFLICTED]))[:2] == ["bank_conflict", "uncoalesced"]


def test_a_fault_counts_for_its_kernels_share_of_the_time():
    lines = {name: KernelLines([STRIDED], 4000) for name in ("brief", "long")}
    ds = explanation(kernel_times={"brief": 1e-5, "long": 99e-5}, lines=lines)
    table = ds.gb.findings()
    assert table.kernel[table.kind == "uncoalesced"].tolist() == ["long"]


def test_no_cure_is_promised_more_than_the_ceiling_leaves():
    table = explanation(rows=[STRIDED], time=2e-4).gb.findings()
    assert table.gain.tolist() == pytest.approx([2, 2])
    assert "50% of the 1 TB/s" in table.evidence[1] and "above first" in table.advice[1]


def test_a_kernel_near_its_ceiling_is_told_so_and_gets_no_other_advice():
    ds = explanation(rows=[STRIDED], registers=200, private_memory=400, **AT_THE_CEILING)
    found = diagnose(ds)
    assert kinds(ds) == ["memory_bound"] and "near that ceiling" in found.headline
    assert found.findings[0].advice.startswith("There is nothing to mend")


def test_a_gpus_fault_is_not_blamed_for_a_cpus_time():
    ds = explanation(rows=[STRIDED], **ON_A_CPU)
    fault, bound = (found := diagnose(ds)).findings
    assert "are for the H100, and do not explain this time" in found.headline
    assert "above" not in bound.advice and fault.gain < bound.gain
    fast = diagnose(explanation(rows=[STRIDED], **ON_A_CPU, **AT_THE_CEILING))
    assert fast.findings[0] == fault and "near that ceiling" in fast.headline


def test_the_nearer_ceiling_is_the_bound_and_is_of_the_type_in_use():
    found = first(operations=5e9, ceiling_arithmetic="float64")
    assert found.kind == "compute_bound" and found.gain == pytest.approx(2)
    assert "50% of the 10 Top/s that the device reaches for float64" in found.evidence


def test_work_on_matrix_units_is_given_no_ceiling():
    ours = explanation(operations=9e9, launch_matrix_units=True)
    unseen = {"launch_target": "", "launch_items": math.nan, "ceiling_arithmetic": "float16"}
    for ds in (ours, explanation(operations=9e9, **unseen)):
        assert kinds(ds) == [] and "matrix units, for which there is no ceiling" in gaps(ds)
    assert kinds(explanation(launch_matrix_units=True, **AT_THE_CEILING)) == ["memory_bound"]


def test_integer_work_is_never_told_that_nothing_can_be_gained():
    for operations in (9.5e9, 3e10):
        found = first(operations=operations, ceiling_arithmetic="integer")
        assert "can pass that" in found.evidence and found.advice.startswith("Little may be left")


def test_a_rate_far_above_its_ceiling_casts_doubt_on_the_counts():
    ds = explanation(time=2e-5)
    assert kinds(ds) == [] and "5 times the ceiling" in gaps(ds)


def test_without_counts_the_buffers_can_only_show_that_it_is_at_the_ceiling():
    uncounted = dict.fromkeys(("bytes_read", "bytes_written", "operations"), math.nan)
    assert first(**uncounted, **AT_THE_CEILING).basis == "estimated"
    for time in (1e-3, 2e-5):
        ds = explanation(**uncounted, time=time)
        assert kinds(ds) == [] and "bytes_read=, bytes_written=, operations=" in gaps(ds)


@pytest.mark.parametrize(
    ("changes", "evidence", "advice"),
    [
        ({"registers": 128}, "128 registers", "64 registers would allow 50%"),
        ({"local_memory": 100_000}, "100,000 bytes of local memory", "smaller tiles"),
        ({"launch_group_size": 8}, "only 8 work-items", "128 or 256"),
    ],
)
def test_low_occupancy_names_its_limit(changes, evidence, advice):
    found = first(**changes)
    assert found.kind == "occupancy" and evidence in found.evidence and advice in found.advice


@pytest.mark.parametrize("drop", [False, True])
def test_squeezed_results_keep_the_findings_on_their_kernel(drop):
    ds = explanation(registers=128)
    assert "occupancy" in kinds(ds.squeeze("kernel", drop=drop))
    assert kinds(ds.squeeze()) == kinds(ds)


@pytest.mark.parametrize(
    ("target", "size", "registers", "local_memory", "groups"),
    [
        ("sm_90", 256, 32, 0, 8),
        ("sm_90", 256, 33, 0, 6),
        ("sm_90", 96, 168, 0, 4),
        ("sm_90", 128, 32, 76 << 10, 2),
        ("sm_86", 32, 32, 0, 16),
        ("sm_75", 64, 32, 32 << 10, 2),
    ],
)
def test_occupancy_rounds_as_the_card_does(target, size, registers, local_memory, groups):
    assert occupancy(LIMITS[target], size, registers, local_memory).groups == groups


def test_a_spill_is_found_but_not_the_stack_of_a_sine():
    assert kinds(explanation(private_memory=32)) == ["memory_bound"]
    assert "constants" in first(private_memory=256).advice
    assert "smaller tiles" in first(private_memory=800, registers=255).advice


def test_full_registers_are_a_spill_if_much_overflows_and_else_low_occupancy():
    assert kinds(explanation(private_memory=800, registers=255)) == ["spill", "memory_bound"]
    small = explanation(private_memory=4, registers=255, bytes_read=1e10, time=1.0)
    assert kinds(small)[0] == "occupancy" and "spill" not in kinds(small)


def test_a_launch_that_cannot_fill_the_device_is_too_small_whatever_its_occupancy():
    few = explanation(launch_items=1024, registers=128)
    assert kinds(few) == ["too_small", "memory_bound"]
    assert "1,024 work-items in 4 groups" in few.gb.findings().evidence[0]
    assert "smaller" in first(launch_items=33 * 1024, launch_group_size=1024).advice
    assert first(launch_items=256, **ON_A_CPU).gain == pytest.approx(8, rel=0.01)


def test_many_short_launches_are_found_in_a_recording():
    suite = gb.recorded("h100_cuda_suite")
    found = diagnose(suite.sel(app="hmm", problem_size="tiny"))
    assert "Its 2,002 launches" in found.findings[0].evidence
    assert "gb.explain measures them" in found.gaps[0]
    assert kinds(suite.sel(app="gemm", problem_size="large")) == []


def test_gaps_between_launches_count_only_in_the_users_own_loop():
    gappy = {"launches": 10, "span_time": 5e-3}
    assert kinds(explanation(**gappy)) == ["memory_bound"]
    found = first(**gappy, upload_time=math.nan)
    assert found.kind == "launch_bound" and found.gain == pytest.approx(5)


def test_only_the_transfers_within_a_solve_are_a_finding():
    once = explanation(upload_time=0.02)
    assert kinds(once) == ["memory_bound"] and "20.1 times as long as a solve" in gaps(once)
    found = first(solve_transfers=40, solve_transfer_time=3e-3, **AT_THE_CEILING)
    assert found.kind == "transfer_bound" and "40 transfers" in found.evidence
    copying = first(kernel_times={"k": 2e-4, "memcpy HtoD": 8e-4})
    assert (copying.kind, copying.gain) == ("transfer_bound", pytest.approx(5))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"verified": False}, "may be wrong"),
        ({"rows": None, "simulated_sectors_reason": "no Oclgrind"}, "by line. No Oclgrind."),
        ({"launch_target": "sm_999"}, "limits of sm_999"),
        ({"registers": math.nan, "registers_reason": "unreported"}, "registers: unreported"),
        ({"ceiling_flops": math.nan, "ceiling_flops_note": "why"}, "for arithmetic: why."),
    ],
)
def test_what_is_missing_is_named(changes, said):
    assert said in gaps(explanation(**changes)) and not gaps(explanation())


def test_the_roofline_needs_no_other_ceilings():
    ds = explanation(operations=5e9, ceiling_arithmetic="float64")
    row = ds.gb.plot.table("roofline").iloc[0]
    assert (row.limit, row.share_of_roof) == ("float64", pytest.approx(0.5))


def test_the_table_is_a_dataframe_that_shows_the_whole_explanation():
    table = explanation(rows=[STRIDED], verified=False).gb.findings()
    assert "3 | y[i] = x[256 * i];" in str(table) and "may be wrong" in str(table)
    assert table.attrs["headline"].startswith("saxpy takes 1 ms")
    assert type(table[table.gain > 1]) is pd.DataFrame
    assert str(pickle.loads(pickle.dumps(table))) == str(table)


def test_findings_are_for_one_point():
    ds = gb.recorded("h100_floyd_warshall")
    assert is_explanation(explanation()) and not is_explanation(ds)
    with pytest.raises(gb.GpubenchError, match="these results have 28"):
        ds.gb.findings()
