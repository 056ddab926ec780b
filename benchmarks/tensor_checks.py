"""What checking a product of bfloat16 matrices costs on a card, beside PyTorch's `assert_close`.

Each configuration adds its terms in another order, so no check can pass on its bits alone.
"""

import statistics
import time

import torch

from gpubench.measure.sensitivity import Sensitivity
from gpubench.measure.verification import verify
from gpubench.workloads.function_arguments import answers_of, as_outputs

SIDE, TURNS = 4096, 9


def main() -> None:
    a, b = torch.randn(2, SIDE, SIDE, device="cuda", dtype=torch.bfloat16)
    inputs, exact = {"arg0": a, "arg1": b}, a.float() @ b.float()
    reference = answers_of(lambda a, b: a.float() @ b.float(), inputs, {})
    orders = [torch.randperm(SIDE, device="cuda") for _ in range(TURNS + 1)]
    products = [a[:, order] @ b[order] for order in orders]

    def ours(place: str):
        known = Sensitivity(inputs, reference)
        return lambda c: verify(
            as_outputs(c.to(place)), reference, sensitivity=known, returned=["result"]
        )

    checks = {
        "gpubench, on the card": ours("cuda"),
        "gpubench, downloaded": ours("cpu"),
        "assert_close": lambda c: torch.testing.assert_close(c.float(), exact, rtol=0.03, atol=1),
    }
    for name, check in checks.items():
        seconds = []
        for product in products:
            torch.cuda.synchronize()
            started = time.perf_counter()
            check(product)
            seconds.append(time.perf_counter() - started)
        later = statistics.median(seconds[1:])
        print(f"{name}: first {seconds[0] * 1e3:.0f} ms, then {later * 1e3:.2f} ms", flush=True)


if __name__ == "__main__":
    main()
