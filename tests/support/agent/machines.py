"""Machines that a test makes up, as Linux would describe them."""

import threading

from msgspec.structs import replace

from tenure.services.agent.discovery.machine import LocalMachine
from tenure.services.agent.usage.probe import GpuReading
from tests.support.agent.rig import HOST

GIB = 1024**3


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def write_amd_gpus(sys, links):
    """Nodes 9 and up are GPUs. `links` has the nodes that each reaches by XGMI."""
    write_files(sys, {"class/kfd/kfd/topology/nodes/0/properties": "simd_count 0"})
    for index, peers in enumerate(links):
        minor = 128 + 8 * index
        node = {
            "properties": f"simd_count 1216\ndrm_render_minor {minor}\nunique_id {255 + index}",
            "gpu_id": 4000 + index,
            "mem_banks/0/properties": f"heap_type 1\nsize_in_bytes {192 * GIB}",
            "io_links/0/properties": "type 2\nnode_to 0",
        } | {f"io_links/{peer}/properties": f"type 11\nnode_to {peer}" for peer in peers}
        write_files(sys / f"class/kfd/kfd/topology/nodes/{9 + index}", node)
        card = {"product_name": "MI300X", "numa_node": index // 2, "gpu_busy_percent": 10 * index}
        write_files(sys / f"class/drm/renderD{minor}/device", card | {"mem_info_vram_used": GIB})


def host_with(accelerators, devices=(), **parts):
    machine = LocalMachine(**parts)
    return machine.set_accelerators(replace(HOST, devices=devices), accelerators), machine


UNUSED = GpuReading(0, 0)
TRAINING = GpuReading(90, 40 * GIB)


class FakeProbe:
    """GPUs whose load a test sets. While `answers` is clear, it hangs as a sick driver does."""

    def __init__(self, gpus=8):
        self.gpus = [UNUSED] * gpus
        self.reads = 0
        self.answers = threading.Event()
        self.answers.set()

    def read(self, shared):
        self.reads += 1
        self.answers.wait()
        return list(self.gpus)
