"""What "auto" and "gpu" mean, on made-up cards that have a portable and a native back end."""

import os

import numpy as np
import pytest
from support import QUICK, saxpy, statuses

import gpubench as gb
from gpubench.engine.request import read_request


@pytest.fixture(autouse=True)
def card(has_cards):
    has_cards({"name": "Ace"}, {"name": "Ace", "backend": "portable"})


def backend_for(what, device="auto", params=None):
    return read_request(what, params, device, None).devices[0].backend


def application(language):
    class Own(gb.Application):
        name, parameters = "own", [gb.Parameter("n")]

        def program(self, config, device):
            return gb.Program("", {"N": config.n + 1}, language=language)

    return Own()


@pytest.mark.parametrize("device", ["auto", "gpu"])
def test_only_what_is_known_to_be_right_goes_to_the_native_back_end(device):
    assert backend_for("stream", device) == "pretend"
    assert backend_for(application("cuda"), device, {"n": 1}) == "pretend"
    assert backend_for(application("opencl"), device, {"n": 1}) == "portable"
    assert backend_for(saxpy(), device) == "portable"


def test_a_widget_ticks_the_native_back_end_unless_it_offers_the_users_own_code():
    widgets = gb.Explorer(), gb.Explorer([saxpy()])
    ticked = [device.backend for each in widgets for device in each._devices.chosen_devices]
    assert ticked == ["pretend", "portable"]


def test_a_back_end_or_a_name_that_is_asked_for_is_used():
    assert [backend_for("stream", each) for each in ("portable", "Ace")] == ["portable"] * 2
    assert backend_for(saxpy(), "pretend") == "pretend"


def test_a_native_back_end_that_does_not_work_is_passed_over(has_cards, tmp_path):
    has_cards({"name": "Ace", "held": str(tmp_path)}, {"name": "Ace", "backend": "portable"})
    assert backend_for("stream") == "portable"


def test_a_function_is_labelled_by_what_it_is_seen_to_do(tmp_path):
    class OnAGpu:
        def __dlpack_device__(self):
            return 2, 0

    def work(use, k):
        with (tmp_path / use).open("a") as log:
            log.write(f"{os.getpid()}\n")
        if k == 0:
            raise ValueError("the first point shows nothing")
        return OnAGpu() if use == "card" else "cuda"

    def run(use):
        function = gb.Function(work, sync=lambda: None)
        return gb.run(
            function, {"use": use, "k": [1, 2] if use == "card" else [0, 1]}, protocol=QUICK
        )

    assert set(run("host").device_kind.values.ravel()) - {""} == {"cpu"}
    on_the_card = run("card")
    assert statuses(on_the_card) == ["ok"] * 2 and on_the_card.device == "Ace (PRETEND)"
    assert len(set((tmp_path / "card").read_text().split())) == 1  # the trial's worker goes on


def test_a_function_on_the_cpu_sees_a_card_only_if_its_reference_needs_one():
    def shown():
        return os.environ.get("PRETEND_SHOWN") != ""

    def reference(x):
        assert shown(), "no device is available"
        return True

    plain = gb.Function(shown, reference=lambda: False)
    checked = gb.Function(lambda x: shown(), setup=lambda: np.ones(3), reference=reference)
    assert gb.run([plain, checked], device="cpu", protocol=QUICK).verified.all()
