import numpy as np
import pytest
from gpu_stand_in import as_on_a_gpu
from scipy.special import eval_legendre
from support import (
    QUICK,
    Config,
    PointError,
    assert_all_verified,
    assert_caught,
    oclgrind_log,
    patch_app,
    verify,
)

import gpubench as gb

APP = gb.apps()["gem"]
COULOMB = 332.0637
AWKWARD = {"atoms": [1, 2053], "vertices": [1, 131], "salt": [0, 0.5], "offset": [0, 2]}
ANGLES = np.linspace(0, np.pi, 13)
NORMALS = np.column_stack([np.sin(ANGLES), 0 * ANGLES, np.cos(ANGLES)])
SPHERE = np.hstack([10 * NORMALS, NORMALS])
ATOMS = [[1.5, -102.25, 1003, -0.5, 1.75], [0, 1, 2, 0.25, 1.5]]
PQR = """REMARK   1 two atoms
ATOM      1  N   ALA A   1       1.500-102.2501003.000 -0.5000 1.7500
TER
HETATM10002  O   HOH     2       0.000   1.000   2.000  0.2500 1.5000   O
END
"""
VERTICES = "  5.000 0.000 0.000 1.000 0.000 0.000  0 1 2\n  0.000 6.000 0.000 0.0 1.0 0.0  0 2 2\n"
HEADER = "# MSMS solvent excluded surface vertices\n#vertex #sphere density probe_r\n2 2 1.0 1.5\n"


def potential(molecule, surface=SPHERE, **params):
    return gb.compute("gem", params, inputs={"molecule": molecule, "surface": surface})["potential"]


@pytest.mark.parametrize(("salt", "offset"), [(0, 0), (0.15, 1.5)])
def test_a_central_charge_gives_the_debye_hueckel_potential(salt, offset):
    kappa = 0.316 * salt**0.5
    exact = COULOMB / 80 * (1 / (10 + offset) - kappa / (1 + kappa * 12))
    found = potential([[0, 0, 0, 1, 10]], salt=salt, offset=offset)
    np.testing.assert_allclose(found, exact, rtol=1e-5)


def test_a_charge_off_centre_is_close_to_kirkwoods_series():
    order = np.arange(60)[:, None]
    weights = (2 * order + 1) / (order + 80 * (order + 1)) * 0.5**order
    exact = COULOMB / 10 * (weights * eval_legendre(order, np.cos(ANGLES))).sum(axis=0)
    found = potential([[0, 0, 0, 0, 10], [0, 0, 5, 1, 0]])
    assert np.abs(found - exact).max() < 0.03 * exact.max()


def test_equal_dielectrics_give_coulombs_law():
    atoms = np.random.default_rng(0).uniform(0.5, 2, (9, 5))
    exact = COULOMB / 4 * sum(a[3] / np.linalg.norm(SPHERE[:, :3] - a[:3], axis=1) for a in atoms)
    found = potential(atoms, dielectric_inside=4, dielectric_outside=4)
    np.testing.assert_allclose(found, exact, rtol=1e-5)


def test_a_ball_of_atoms_has_its_own_radius_wherever_it_is():
    lattice = np.mgrid[-20:21, -20:21, -20:21].reshape(3, -1).T
    centres = lattice[np.linalg.norm(lattice, axis=1) < 20] + 100
    molecule = np.hstack([centres, np.full((len(centres), 2), 0.5)])
    inputs, _ = APP.read_inputs({"molecule": molecule, "surface": SPHERE})
    assert inputs["radius"] == pytest.approx(20, rel=0.01)


def test_awkward_sizes_are_right_with_and_without_salt():
    assert_all_verified(gb.run(APP, AWKWARD | {"variant": ["baseline", "tuned"]}, protocol=QUICK))


def test_the_kernel_for_gpus_is_right_at_awkward_sizes():
    params = AWKWARD | {"vertices_per_item": 8, "group_size": 32}
    assert_all_verified(gb.run(as_on_a_gpu(APP), params, device="cpu", protocol=QUICK))


@pytest.mark.gpu
def test_awkward_sizes_are_right_on_a_gpu():
    gpus = [device for device in gb.devices() if device.kind == "gpu"]
    params = AWKWARD | {"vertices_per_item": [1, 16]}
    assert_all_verified(gb.run(APP, params, device=gpus, protocol=QUICK))


def test_a_number_of_vertices_that_no_vector_holds_is_refused():
    with pytest.raises(gb.GpubenchError, match="vertices_per_item=3 is no width of a vector"):
        potential(ATOMS, vertices_per_item=3)


@pytest.mark.parametrize(
    ("start", "newline", "header"), [("", "\n", ""), ("\ufeff", "\r\n\r\n", HEADER)]
)
def test_pqr_and_msms_files_are_read_however_they_were_saved(tmp_path, start, newline, header):
    (tmp_path / "m.pqr").write_bytes((start + PQR.replace("\n", newline)).encode())
    (tmp_path / "m.vert").write_bytes((start + header + VERTICES).replace("\n", newline).encode())
    inputs, _ = APP.read_inputs({"molecule": tmp_path / "m.pqr", "surface": tmp_path / "m.vert"})
    assert inputs["molecule"].tolist() == ATOMS
    assert inputs["surface"].tolist() == [[5, 0, 0, 1, 0, 0], [0, 6, 0, 0, 1, 0]]
    found = gb.compute("gem", inputs={"molecule": tmp_path / "m.pqr"})["potential"]
    np.testing.assert_array_equal(found, potential(ATOMS, inputs["surface"]))


@pytest.mark.parametrize(
    ("pqr", "vert", "message"),
    [
        ("REMARK\n", VERTICES, r"m\.pqr as PQR: it has no ATOM"),
        (PQR.replace(" 1.7500", ""), VERTICES, r"m\.pqr as PQR: line 2 .*charge, radius"),
        (PQR.replace("0.2500", "0,25"), VERTICES, r"m\.pqr as PQR: line 4 .*decimal points"),
        (f"{PQR}ENDMDL\n{PQR}", VERTICES, r"m\.pqr as PQR: a second model starts on line 8"),
        (PQR.replace("1.7500", "-1.750"), VERTICES, r"m\.pqr has a radius of -1.75"),
        (PQR, HEADER + VERTICES * 2, r"m\.vert as MSMS vertices: .*announces 2 vertices, not 4"),
        (PQR, HEADER + "1 2 3 1 1\n3 2 1 1 1\n", r"m\.vert as MSMS vertices: line 4"),
        (PQR, "0.0 1.0 2.0 1.0 0.0 0.0\n", r"m\.pqr has an atom at vertex 0"),
    ],
)
def test_a_malformed_file_is_named(tmp_path, pqr, vert, message):
    (tmp_path / "m.pqr").write_text(pqr)
    (tmp_path / "m.vert").write_text(vert)
    with pytest.raises(gb.GpubenchError, match=message):
        potential(tmp_path / "m.pqr", tmp_path / "m.vert")


def test_a_molecule_alone_is_refused():
    with pytest.raises(gb.GpubenchError, match="needs the molecule's surface"):
        gb.compute("gem", inputs={"molecule": ATOMS})


def test_a_sampled_reference_passes_what_is_right_and_checks_the_last_vertex(monkeypatch):
    problem = Config({p.name: p.default for p in APP.parameters}, atoms=50, vertices=999)
    inputs = APP.make_inputs(problem, np.random.default_rng(0))
    found = potential(inputs["molecule"], inputs["surface"]).copy()
    patch_app(monkeypatch, APP, REFERENCE_PAIRS=0)
    reference = APP.reference(problem, inputs)
    assert verify({"potential": found}, reference) == "sampled"
    found[-1] += 0.001
    with pytest.raises(PointError, match="potential is wrong"):
        verify({"potential": found}, reference)


def test_one_missing_atom_in_thousands_is_caught():
    assert_caught(APP, "i < natoms;", "i < natoms - 1;", {"atoms": 25_086, "vertices": 200})


@pytest.mark.parametrize(
    "params",
    [
        {"variant": "baseline", "atoms": 7, "salt": 0.1},
        {"atoms": 515, "group_size": 8, "vertices_per_item": 4},
    ],
)
def test_the_kernel_stays_in_bounds_and_does_not_race(params):
    assert oclgrind_log(APP, params | {"vertices": 37}) == ""
