"""Which of the driver's XID events mean that a GPU is at fault, after NVIDIA's Xid catalog.

The others are an application's own faults, such as 13, 31 and 43, or need nothing done.
"""

from tenure.schemas.health import Health

DEGRADING = {
    **dict.fromkeys((46, 62, 109, 110, 136, 140, 143, 155, 156, 158), "it needs a reset"),
    **dict.fromkeys((74, *range(144, 151)), "an NVLink error"),
    **dict.fromkeys((119, 120), "a GSP error"),
    48: "a double-bit ECC error",
    64: "a row remapping failed",
    79: "it fell off the bus",
    95: "an uncontained memory error",
    151: "the machine needs a restart",
}


def degrades(xid: int, health: Health) -> bool:
    return xid not in health.ignored_xids and (xid in DEGRADING or xid in health.degrading_xids)


def describe(xid: int) -> str:
    return f"XID {xid} ({DEGRADING[xid]})" if xid in DEGRADING else f"XID {xid}"
