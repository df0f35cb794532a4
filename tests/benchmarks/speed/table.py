"""The rows and their targets. A target is a ratio of Tenure's figure to Slurm's in the same run."""

from typing import NamedTuple

HEADINGS = {"slurm": "Tuned Slurm", "embedded": "Embedded", "kafka": "Kafka, PostgreSQL"}
RATE = "a second"  # More is better, and in any other unit less is.


class Row(NamedTuple):
    title: str
    unit: str
    embedded: float | None = None
    kafka: float | None = None


ROWS = {
    "launch_by_command": Row("`submit` spawned, to the first instruction (`sbatch`)", "ms", 0.3, 1),
    "launch_by_client": Row("The same from a running client (`srun`)", "ms", 1, 1),
    "array": Row("An array of empty jobs", RATE, 3, 1),
    "handover": Row("One job's end to the next one's start", "ms", 0.5),
    "submit_in_batches": Row("Submissions in batches (4 loops of `sbatch`)", RATE, 10),
    "submit_by_client": Row("One by one from 4 running clients (the same)", RATE, 1),
    "submit_by_command": Row("One by one from 4 loops of spawned commands", RATE, 1),
    "list_table": Row("Listing the queue as a table (`squeue`)", "ms", 3),
    "list_json": Row("Listing it as JSON (the same)", "ms", 3),
    "memory": Row("Memory for each queued job", "KB", 1),
    "memory_with_servers": Row("The same with Kafka's and PostgreSQL's", "KB"),
}


def compared(figures):
    """From figures by system and row, results by row and system."""
    rows = [name for name in ROWS if all(name in taken for taken in figures.values())]
    return {name: {system: _result(figures, system, name) for system in figures} for name in rows}


def markdown(results):
    systems = next(iter(results.values()))
    lines = [["Measure", *(HEADINGS[system] for system in systems)], ["---"] * (1 + len(systems))]
    for name, by_system in results.items():
        lines.append([ROWS[name].title, *(_cell(ROWS[name], each) for each in by_system.values())])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _result(figures, system, name):
    result, row = {"figure": figures[system][name]}, ROWS[name]
    if system != "slurm" and (slurms := figures.get("slurm", {}).get(name)):
        ratio = result["ratio"] = result["figure"] / slurms
        if target := getattr(row, system):
            result["target"] = target
            result["met"] = ratio >= target if row.unit == RATE else ratio <= target
    return result


def _cell(row, result):
    figure = result["figure"]
    cell = f"{figure:,.{0 if figure >= 100 else 1}f} {row.unit}"
    if "ratio" in result:
        cell += f", {result['ratio']:.2f}x"
    if "target" in result:
        bound = "at least" if row.unit == RATE else "at most"
        cell += f" ({bound} {result['target']}x: {'met' if result['met'] else '**missed**'})"
    return cell
