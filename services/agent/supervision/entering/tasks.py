"""Tasks: the entered processes that stop with their run. Their ushers say so by their name."""

from tenure.services.agent.supervision.process_tree import Process, all_processes

USHER, USHER_OF_A_TASK = "tenure-usher", "tenure-task"


def tasks_of(supervisor: int) -> list[Process]:
    processes = all_processes()
    ushers = {p.pid for p in processes if (p.parent, p.name) == (supervisor, USHER_OF_A_TASK)}
    return [process for process in processes if process.parent in ushers]
