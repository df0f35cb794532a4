"""Calls that may be slow, lost, late or repeated, and whose answers may be lost."""

import asyncio

TIMEOUT_SECONDS = 1.5
LATEST_SECONDS = 15.0


def latency(world):
    return world.span(0.05, 2.0) if world.chance(world.noise) else world.span(0.001, 0.03)


async def call(node, effect, error, *, repeats=True):
    """Have `effect` happen at the far end. After `error` it may have, or may yet."""
    world = node.world
    await asyncio.sleep(latency(world))
    if world.now >= node.cut_until:
        if not world.chance(world.noise):
            return effect()
        mishap = world.dice.choice(("lost", "late", "unanswered", "repeated", "slowly answered"))
        world.note(f"message {mishap}", node.name)
        if mishap == "late" or (mishap == "repeated" and repeats):
            world.loop.after(world.span(0.5, LATEST_SECONDS), effect)
        if mishap == "unanswered":
            effect()
        elif mishap in ("repeated", "slowly answered"):
            answer = effect()
            await asyncio.sleep(latency(world) if mishap == "repeated" else world.span(0.2, 3))
            return answer
    await asyncio.sleep(TIMEOUT_SECONDS)
    raise error("it did not answer in time")


async def delivery_delay(node):
    """What a node follows is held up by a partition, and never lost."""
    world = node.world
    await asyncio.sleep(latency(world))
    while (wait := max(node.cut_until, node.deaf_until) - world.now) > 0:
        await asyncio.sleep(wait)
