"""What both back ends need to agree on about an NVIDIA card."""

# The first compute capability with each instruction.
PTX_FEATURES = {"ptx": (3, 0), "dp4a": (6, 1), "mma_int8": (8, 0)}


def ptx_features(capability: tuple[int, ...]) -> set[str]:
    return {name for name, first in PTX_FEATURES.items() if capability >= first}


def card_address(domain: int, bus: int, device: int) -> str:
    """`Device.physical`, by which drivers and sensors know that they mean the same card."""
    return f"pci-{domain:04x}-{bus:02x}-{device:02x}"
