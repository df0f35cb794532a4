"""A run's main processes on a host: one, one for each GPU, or none if the host is only held."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping

from tenure.services.agent.supervisor import containers, main_process, output_tee, process_tree
from tenure.services.agent.supervisor.exec_socket import tasks_of
from tenure.services.agent.supervisor.linux import read_ready
from tenure.services.agent.supervisor.process_tree import Process
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE, RunRequest
from tenure.services.agent.supervisor.start_errors import StartBlame, StartFailure


class Ranks:
    def __init__(self, request: RunRequest) -> None:
        self.scribe: int | None = None  # its pid, while it lives
        self.scribe_code = 0
        self._request = request
        self._tag = request.variables[TAG_VARIABLE]
        self._running: dict[int, int] = {}  # ranks, by pid
        self._codes: list[int] = []  # in the order that they ended
        self._first_to_fail: int | None = None  # a rank
        self._details: int | None = None
        self._spawns: list[main_process.Spawn] = []

    @property
    def exit_code(self) -> int | None:
        """That of the first to fail, or 0 once all have succeeded."""
        failure = next(filter(None, self._codes), None)
        return failure or (0 if self._codes and not self._running else None)

    @property
    def any_running(self) -> bool:
        return bool(self._running)

    @property
    def pids(self) -> Collection[int]:
        return self._running.keys()

    def start(self, output: tuple[int, int], is_called_off: Callable[[], bool]) -> None:
        """`output` has the pipes of the run's two streams. They are closed here."""
        writers = set(output)
        try:
            if self._request.ranks:
                self._details, details = os.pipe()
                os.set_blocking(self._details, False)
                self.scribe, out, errors = output_tee.start(self._request, output)
                writers |= {out, errors, details}
                streams = main_process.Streams(out, errors, details)
                for rank in range(len(self._request.ranks)):
                    self._running[self._start_one(rank, streams, is_called_off)] = rank
        finally:
            for writer in writers:
                os.close(writer)

    def note_ended(self, codes: Mapping[int, int]) -> None:
        for pid, code in codes.items():
            if pid == self.scribe:
                self.scribe, self.scribe_code = None, code
            elif (rank := self._running.pop(pid, None)) is not None:
                if code and self._first_to_fail is None:
                    self._first_to_fail = rank
                self._codes.append(code)

    def warn(self) -> bool:
        """Whether the signal reached any process that it can affect."""
        reached = [
            process_tree.send_warning(main, self._request.stop_signal) for main in self._mains()
        ]
        return any(reached)

    def stop(self) -> Iterator[list[Process]]:
        """Give, in turn, those to wait for: a shell may die of the signal at once."""
        is_contained = self._request.container is not None
        yield from process_tree.send_stop_signal(
            self._mains(), self._request.stop_signal, is_contained
        )
        if is_contained:  # The runtime's command has yet to pass on the exit code.
            yield list(filter(None, map(process_tree.inspect, self._running)))

    def tagged(self) -> list[int]:
        """A container's processes: those that a daemon started are no descendants of ours."""
        return (
            process_tree.with_variable(TAG_VARIABLE, self._tag) if self._request.container else []
        )

    def start_fault(self, is_called_off: Callable[[], bool]) -> StartFailure | None:
        """Why they could not start, if so. Ask once, when they have ended."""
        if self._details is not None and (said := read_ready(self._details)):
            blame, _, detail = said.decode().partition("\n")[0].partition(" ")
            return StartFailure(StartBlame(blame), detail)
        container, rank, code = self._request.container, self._first_to_fail, self.exit_code
        if container is None or rank is None or not code or is_called_off():
            return None
        fault = containers.diagnose(container, rank, code, self._request.account, is_called_off)
        return None if is_called_off() else fault  # A question that was cut short proves nothing.

    def close(self) -> None:
        for spawn in self._spawns:
            spawn.close()
        if self._details is not None:
            os.close(self._details)

    def _start_one(
        self, rank: int, streams: main_process.Streams, is_called_off: Callable[[], bool]
    ) -> int:
        """If the quick way fails, a forked process tries again, and says what is wrong."""
        if main_process.can_spawn(self._request):
            self._spawns.append(spawn := main_process.Spawn(self._request, rank, streams))
            if pid := spawn.pid(is_called_off):
                return pid
        return main_process.start(self._request, rank, streams)

    def _mains(self) -> Iterator[Process]:
        """With the tasks that have entered the run, and stop with it."""
        return filter(None, [*map(self._main_of, self._running), *tasks_of(os.getpid())])

    def _main_of(self, pid: int) -> Process | None:
        """While an image is being fetched, the runtime's own command stands in for the job's."""
        contained = None
        if container := self._request.container:
            contained = containers.main_of(container.name_of(self._running[pid]), self.tagged())
        return contained or process_tree.inspect(pid)
