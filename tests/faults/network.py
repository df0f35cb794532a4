"""Calls that may be slow, lost, late or repeated, and whose answers may be lost."""

import asyncio

TIMEOUT_SECONDS = 1.5
LATEST_SECONDS = 15.0


def latency(world):
    return (
        world.log_uniform(0.05, 2.0)
        if world.chance(world.noise)
        else world.log_uniform(0.001, 0.03)
    )


async def call(node, effect, error, *, repeats=True):
    """Have `effect` happen at the far end. After `error`, it may or may not happen."""
    world = node.world
    await asyncio.sleep(latency(world))
    if world.now >= node.cut_until:
        if not world.chance(world.noise):
            return effect()
        fault = world.rng.choice(("lost", "late", "unanswered", "repeated", "slowly answered"))
        world.note(f"message {fault}", node.name)
        if fault == "late" or (fault == "repeated" and repeats):
            world.loop.after(world.log_uniform(0.5, LATEST_SECONDS), effect)
        if fault == "unanswered":
            effect()
        elif fault in ("repeated", "slowly answered"):
            answer = effect()
            await asyncio.sleep(
                latency(world) if fault == "repeated" else world.log_uniform(0.2, 3)
            )
            return answer
    await asyncio.sleep(TIMEOUT_SECONDS)
    raise error("it did not answer in time")


async def delivery_delay(node):
    """A partition delays what a node follows, but never loses it."""
    world = node.world
    await asyncio.sleep(latency(world))
    while (wait := max(node.cut_until, node.stalled_until) - world.now) > 0:
        await asyncio.sleep(wait)
