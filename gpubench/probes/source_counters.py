"""What warps did at each line of a kernel, from Nsight Compute's counters for each instruction.

One solve is profiled into a report, which `ncu --import` then prints twice: as each launch's
instructions with their counts, and as source lines with their instructions.
"""

import csv
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpubench.core.device import Device
from gpubench.core.errors import PointError, Status
from gpubench.core.geometry import NVIDIA
from gpubench.core.line_table import COUNTED, KernelLines, LineTable, Row
from gpubench.core.record import Readings
from gpubench.measure.runner import Runner
from gpubench.probes import nsight
from gpubench.probes.base import Probe
from gpubench.probes.lines import Place, SourceText, line_metrics, readings_of

# Each launch is replayed several times, and printed instruction by instruction.
MAX_LAUNCHES = 500
IMPORT_TIMEOUT = 300.0
# ncu's headings. It leaves out those of a kind of instruction that a kernel does not have.
EXECUTED, LANES = "Instructions Executed", "Thread Instructions Executed"
LANES_ON, DIVERGENT = "Predicated-On Thread Instructions Executed", "Divergent Branches"
SPACE, BITS, TAGS = "Address Space", "Access Size", "L1 Tag Requests Global"
SECTORS, WAVEFRONTS = "L2 Theoretical Sectors Global", "L1 Wavefronts Shared"
# The listing by line is not read as CSV, since the source in it may hold quotes.
FILE_ROW = re.compile(r'"File Path","(.*)"')
LINE_ROW = re.compile(r'"(\d+)","(?:(.*?)","-","-")?')
INSTRUCTION_ROW = re.compile(r'"","","(0x[0-9a-f]+)","(.*?)"(?:,|$)')
SASS = re.compile(r"(?P<predicate>@\S+\s+)?(?P<opcode>\w+).*?(?P<target>0x[0-9a-f]+)?\s*;?")
MEMORY_OPCODES = ("LD", "ST", "ATOM", "RED")
NOWHERE = Place("", 0, "")


@dataclass(frozen=True)
class Instruction:
    """One instruction of one launch. `cells` are the texts under ncu's headings."""

    address: int
    sass: str
    cells: Mapping[str, str]

    def count(self, heading: str) -> float:
        return float(self.cells[heading].replace(",", ""))

    @property
    def lanes(self) -> float:
        """How many were active, on average."""
        return self.count(LANES) / self.count(EXECUTED)

    @property
    def parts(self) -> re.Match[str]:
        if found := SASS.fullmatch(self.sass):
            return found
        raise ValueError(f"{self.sass!r} is no instruction")


@dataclass
class Listing:
    """The instructions that one launch ran, in the order of their addresses."""

    kernel: str
    instructions: list[Instruction] = field(default_factory=list)


class SourceCounterProbe(Probe):
    name = "source_counters"
    order = 8
    metrics = line_metrics(COUNTED, name)
    sets = dict.fromkeys(("lines", "gpu_lines"), tuple(metric.name for metric in metrics))

    def suits(self, device: Device, name: str) -> bool:
        return device.kind == "gpu"

    def obstacles(self, device: Device, names: Sequence[str]) -> dict[str, str]:
        reason = nsight.obstacle(device)
        return dict.fromkeys(names, reason) if reason else {}

    def read(self, runner: Runner, names: Sequence[str]) -> Readings:
        source = SourceText(runner.task.build.text)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            source.write_files(folder / "sources")  # a kernel that was given as text has no file
            options = {
                "--section": "SourceCounters",
                "--import-source": "yes",
                "--source-folders": str(folder / "sources"),
                "--export": str(folder / "solve"),
            }
            try:
                launches = nsight.profile(
                    runner, options, lambda _: listings(_printed(folder, "sass")), MAX_LAUNCHES
                )
                kernels = by_line(launches, places(_printed(folder, "cuda,sass"), source))
            except (KeyError, TypeError, ValueError, csv.Error) as error:
                return Readings.none(
                    names,
                    f"Nsight Compute's source counters are not as gpubench knows them ({error!r}). "
                    "It reads those of releases 2025.3 and 2026.1.",
                )
        return readings_of(LineTable(runner.device.name, NVIDIA, kernels), COUNTED)


def _printed(folder: Path, view: str) -> str:
    """The source page of the report in this folder. It is empty if ncu made no report."""
    report = next(folder.glob("solve.*"), None)
    if report is None:
        return ""
    argv = [str(nsight.program()), "--import", str(report), "--page", "source", "--csv"]
    argv += ["--print-source", view, "--print-units", "base", "--print-kernel-base", "function"]
    env = os.environ | nsight.PLAIN_NUMBERS
    try:
        done = subprocess.run(
            argv, env=env, capture_output=True, timeout=IMPORT_TIMEOUT, check=True
        )
    except subprocess.SubprocessError as error:
        said = (getattr(error, "stdout", None) or b"")[-nsight.KEPT_OUTPUT_BYTES :]
        message = f"Nsight Compute could not print its report. {said.decode(errors='replace')}"
        raise PointError(Status.LAUNCH_FAILED, message.strip()) from error
    return done.stdout.decode(errors="replace")


def listings(printed: str) -> list[Listing]:
    """Read the view "sass". Output of another form raises ValueError or KeyError."""
    launches: list[Listing] = []
    headings: list[str] = []
    for cells in csv.reader(line for line in printed.splitlines() if line.startswith('"')):
        if cells[0] == "Kernel Name":
            launches.append(Listing(cells[1]))
        elif cells[0] == "Address":
            headings = cells
        elif not launches:
            raise ValueError("no kernel is named")
        else:
            named = dict(zip(headings, cells, strict=True))
            each = Instruction(int(named["Address"], 16), named["Source"].strip(), named)
            launches[-1].instructions += [each] if each.count(EXECUTED) else []
    if not all(launch.instructions for launch in launches):
        raise ValueError("a launch ran no instruction")
    return launches


def places(printed: str, source: SourceText) -> dict[tuple[int, str], Place]:
    """Read the view "cuda,sass": each instruction's line, by its address and its text."""
    found: dict[tuple[int, str], Place] = {}
    file, place = "", NOWHERE
    for line in printed.split("\n"):  # the source may hold other line ends
        if row := FILE_ROW.match(line):
            file, place = source.name_of(row[1]), NOWHERE
        elif row := LINE_ROW.match(line):
            place = source.place(file, int(row[1]), row[2] or "")
        elif row := INSTRUCTION_ROW.match(line):
            key = int(row[1], 16), row[2].strip()
            # One that was inlined from a header may be listed at its call too.
            if key not in found or (found[key].file and not place.file):
                found[key] = place
    return found


def by_line(
    launches: Sequence[Listing], lines: Mapping[tuple[int, str], Place]
) -> dict[str, KernelLines]:
    """Add up the launches. Instructions whose line is unknown are gathered at line 0."""
    kernels: dict[str, KernelLines] = {}
    for launch in launches:
        kernel = kernels.setdefault(launch.kernel, KernelLines())
        idle = _idle_lanes(launch.instructions)
        for index, each in enumerate(launch.instructions):
            kernel.instructions += each.count(EXECUTED)
            kernel.active_lanes += each.count(LANES)
            place = lines.get((each.address, each.sass), NOWHERE)
            for row, counts in _accesses(each, place):
                kernel.row_like(row).add(**counts)
            if index in idle:
                row = kernel.row_like(Row(*place, "", "branch"))
                row.add(requests=each.count(EXECUTED), idle_lanes=idle[index])
                if each.parts["opcode"] != "EXIT":
                    row.add(divergent=each.count(DIVERGENT))
    return kernels


def _accesses(each: Instruction, place: Place) -> Iterator[tuple[Row, dict[str, float]]]:
    """An asynchronous copy, LDGSTS, is both a load of global memory and a store to local."""
    opcode = each.parts["opcode"]
    if not opcode.startswith(MEMORY_OPCODES) or (space := each.cells[SPACE]) == "-":
        return
    is_atomic = opcode.startswith(("ATOM", "RED"))
    operation = "atomic" if is_atomic else "store" if opcode.startswith("ST") else "load"
    width = int(bits) // 8 if (bits := each.cells[BITS]).isdecimal() else None
    # ncu counts a warp that skips the instruction by its predicate, though it requests nothing.
    # A request has an active lane, and takes a cache line or a wavefront.
    most = min(each.count(EXECUTED), each.count(LANES_ON))
    if ("Global" in space or SECTORS in each.cells) and (sectors := each.count(SECTORS)):
        ideal = min(sectors, each.count(f"{SECTORS} Ideal"))
        counts = {"sectors": sectors, "ideal_sectors": ideal, "cache_lines": each.count(TAGS)}
        counts["requests"] = min(most, counts["cache_lines"] or sectors)
        yield Row(*place, "global", operation, width=width), counts
    if ("Shared" in space or WAVEFRONTS in each.cells) and (passes := each.count(WAVEFRONTS)):
        ideal = min(passes, each.count(f"{WAVEFRONTS} Ideal"))
        row = Row(*place, "local", "store" if opcode == "LDGSTS" else operation, width=width)
        yield row, {"requests": min(most, passes), "wavefronts": passes, "ideal_wavefronts": ideal}


def _idle_lanes(code: Sequence[Instruction]) -> dict[int, float]:
    """The lanes lost to each conditional branch, by its index.

    ncu counts the active lanes of each instruction, and not why others were idle. They are charged
    to the branch with the shortest reach over that instruction, among those at which warps split.
    """
    reaches = {index: _reach(code, index) for index in range(len(code)) if _is_branch(code[index])}
    causes = {
        at: index
        for index in sorted(reaches, key=lambda i: -len(reaches[i]))
        for at in reaches[index]
    }
    idle = dict.fromkeys(reaches, 0.0)
    for at, index in causes.items():
        # Lanes that a small work-group never had are no branch's fault.
        idle[index] += max(code[0].lanes - code[at].lanes, 0) * code[at].count(EXECUTED)
    return idle


def _is_branch(each: Instruction) -> bool:
    opcode = each.parts["opcode"]
    return opcode == "BRX" or (opcode in ("BRA", "EXIT") and each.parts["predicate"] is not None)


def _reach(code: Sequence[Instruction], index: int) -> range:
    """What a branch leaves short of lanes: its loop, or all up to where they rejoin."""
    branch, later = code[index], range(index + 1, len(code))
    if branch.parts["opcode"] == "EXIT":  # which ncu never counts as divergent
        if not later or not branch.count(LANES_ON) or code[index + 1].lanes >= branch.lanes:
            return range(0)
        return range(
            index + 1, next((at + 1 for at in later if code[at].sass == "EXIT"), len(code))
        )
    if not branch.count(DIVERGENT):
        return range(0)
    target = int(branch.parts["target"], 16) if branch.parts["opcode"] == "BRA" else None
    if target is not None and target <= branch.address:
        return range(next(at for at, each in enumerate(code) if each.address >= target), index + 1)
    rejoined = (
        at for at in later if code[at].address >= (target or 0) and code[at].lanes >= branch.lanes
    )
    return range(index + 1, next(rejoined, len(code)))


PROBES = (SourceCounterProbe(),)
