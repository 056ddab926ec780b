"""Which variant and which values a request gets when it leaves them out."""

import dataclasses

import pytest
from support import needs_oclgrind, resolved

import gpubench as gb
from gpubench.applications.support import tuned
from gpubench.core.program import BUNDLED
from gpubench.core.units import readable
from gpubench.engine.request import read_request
from gpubench.workloads.application import as_workload
from gpubench.workloads.single_solve import simulable

APPS = pytest.mark.parametrize("app", gb.apps().values(), ids=lambda app: app.name)


@pytest.fixture(scope="module")
def devices():
    cpu = next(device for device in gb.devices() if device.kind == "cpu")
    limits = {"max_group_size": 256, "max_group_shape": (256, 256, 64), "local_memory": 32 << 10}
    unknown = dataclasses.replace(cpu, name="Some GPU", kind="gpu", features=frozenset(), **limits)
    h100 = dataclasses.replace(
        unknown,
        name="NVIDIA H100 (CUDA)",
        backend="cuda",
        features=frozenset({"fp64", "ptx", "dp4a", "mma_int8", "streams", "graphs"}),
        compute_units=132,
        max_group_size=1024,
        max_group_shape=(1024, 1024, 64),
        local_memory=48 << 10,
        dynamic_local_memory=227 << 10,
    )
    return {"cpu": cpu, "unknown": unknown, "h100": h100}


def tables_of(app):
    return {path.parent.name: path for path in tuned.TABLES.glob(f"*/{app.name}.json")}


@APPS
def test_each_has_tables_that_load_and_set_only_what_tuned_reads(app):
    assert tables_of(app).keys() >= {"cpu", "cuda"}
    for path in tables_of(app).values():
        table = gb.load(path)
        assert all(each.keys() <= set(app.knobs["tuned"]) for each in table.configurations)
        assert (table.losses().loss <= 0.05).all()


@pytest.mark.parametrize("name", ["crc", "floyd_warshall", "gemm", "lud"])
def test_a_size_that_was_tuned_gets_what_its_table_chooses(name, devices):
    app, card = gb.apps()[name], devices["h100"]
    table, chosen = gb.load(tables_of(app)["cuda"]), set()
    for size in app.presets:
        config = resolved(app, {"problem_size": size}, card)
        values = table.choose(**app.table_sizes(config, card))
        assert values.items() <= config.items()
        chosen.add(str(values))
    assert len(chosen) > 1


def test_a_smaller_card_takes_the_configuration_of_a_larger_problem(devices):
    gemm, card = gb.apps()["gemm"], devices["h100"]
    sixteenth = dataclasses.replace(card, compute_units=8)
    assert resolved(gemm, {"n": 512}, card).tile == "32x32"
    assert resolved(gemm, {"n": 512}, sixteenth).tile == resolved(gemm, {"n": 2048}, card).tile


def test_a_configuration_that_does_not_fit_gives_way_to_the_next(devices):
    fft, card = gb.apps()["fft"], devices["h100"]
    cramped = dataclasses.replace(card, local_memory=32 << 10)
    assert [resolved(fft, {"n": 1 << 24}, each).tile for each in (card, cramped)] == [4096, 2048]


def test_a_thin_product_does_not_get_a_tile_that_it_cannot_fill(devices):
    assert resolved(gb.apps()["gemm"], {"m": 8, "n": 1 << 18}, devices["h100"]).tile == "32x32"


@APPS
def test_an_h200_has_the_defaults_of_an_h100(app, devices):
    h200 = dataclasses.replace(devices["h100"], name="NVIDIA H200")
    for size in app.presets:
        asked = {"problem_size": size}
        assert resolved(app, asked, h200) == resolved(app, asked, devices["h100"])


@APPS
def test_the_default_is_tuned_and_can_run_at_every_size_on_every_kind_of_device(app, devices):
    for device in devices.values():
        for size in app.presets:
            config = resolved(app, {"problem_size": size}, device)
            assert (config.variant, app.objection(config, device)) == ("tuned", None), device.name


@APPS
def test_a_tuning_parameter_that_is_named_gets_a_variant_that_reads_it(app, devices):
    assert app.knobs.keys() == set(app.variants)
    for knob in (p for p in app.parameters if p.tuning):
        value = knob.values[0] if knob.values else knob.default
        config = resolved(app, {knob.name: value}, devices["cpu"])
        assert knob.name in app.knobs[config.variant]


@pytest.mark.parametrize("name", sorted(gb.apps().keys() - {"beamformer"}))
def test_a_simulated_metric_gets_a_default_that_has_no_ptx(name, devices):
    app, card = gb.apps()[name], devices["h100"]
    request = read_request(name, None, "cpu", None)
    (entry,) = request.measuring([gb.Metric("aiwc_instructions", "1", "instructions")]).entries

    def has_ptx(config):
        return app.program(config, card).text() != app.program(config, simulable(card)).text()

    for size in app.presets:
        asked = {"problem_size": size}
        usual, simulated = (each.point(asked, card).config for each in (*request.entries, entry))
        assert usual.variant == "tuned" and not has_ptx(simulated)
        assert simulated.variant == ("baseline" if has_ptx(usual) else "tuned")
    assert entry.point({"variant": "tuned"}, card).config.variant == "tuned"
    assert entry.point({}, devices["cpu"]).config.variant == "tuned"


def test_a_search_is_over_what_its_variant_reads():
    gemm = gb.apps()["gemm"]
    declared = as_workload(gemm).suggested_values
    assert declared({}).keys() == set(gemm.knobs["tuned"])
    assert declared({"variant": ["baseline"]}).keys() == {"group_size"}
    assert declared({"stage_a": [True]}).keys() == set(gemm.knobs["tiled"])


@APPS
def test_the_manual_has_the_default_footprints(app, devices):
    table = (BUNDLED / "docs" / "applications.md").read_text().splitlines()
    (row,) = (line for line in table if line.startswith(f"| [`{app.name}`]"))
    asked = ({"problem_size": size} for size in ("tiny", "large", "huge"))
    configs = (resolved(app, each, devices["cpu"]) for each in asked)
    assert row.endswith(" | ".join(readable(app.footprint(each), "B") for each in configs) + " |")


@needs_oclgrind()
@pytest.mark.parametrize(
    ("name", "sizes"),
    [("dwt", {"rows": 2, "cols": 8}), ("fft", {"n": 32}), ("srad", {"rows": 2, "cols": 4})],
    ids=["dwt", "fft", "srad"],
)
def test_kernels_that_inline_structs_can_be_checked(name, sizes):
    assert gb.check(name, sizes)
