"""The demo's job: a training loop that saves a checkpoint when it is told to stop.

    python trainer.py FOLDER [STEPS]

With no STEPS it trains for as long as FOLDER holds a file named `more`.
"""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

STEP_SECONDS = 0.1
TARGET = 3.0
LEARNING_RATE = 0.02


def train(folder: Path, steps: int | None) -> None:
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())
    checkpoint = folder / f"checkpoint-{os.environ['TENURE_JOB_ID']}.json"
    step, weight = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, 0.0)
    verb = "resuming from the checkpoint" if checkpoint.exists() else "starting"
    report(f"{verb} at step {step} on GPUs {os.environ['CUDA_VISIBLE_DEVICES']}", weight)

    while step != steps and (folder / "more").exists():
        time.sleep(STEP_SECONDS)
        step, weight = step + 1, weight + LEARNING_RATE * (TARGET - weight)
        if told_to_stop.is_set():
            checkpoint.write_text(json.dumps([step, weight]))
            report(f"got SIGTERM, and saved a checkpoint at step {step}", weight)
            return
    report(f"done at step {step}", weight)


def report(event: str, weight: float) -> None:
    print(f"{event}; loss {(TARGET - weight) ** 2:.3f}", flush=True)


if __name__ == "__main__":
    train(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else None)
