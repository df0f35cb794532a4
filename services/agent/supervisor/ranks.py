"""A run's main processes on a host: one, one for each GPU or role, or none if it is only held."""

import os
from collections.abc import Collection, Iterator, Mapping

from tenure.schemas.times import wall_clock
from tenure.schemas.units import Millis
from tenure.services.agent.supervisor import containers, main_process, output_tee, process_tree
from tenure.services.agent.supervisor.exec_socket import tasks_of
from tenure.services.agent.supervisor.linux import read_ready
from tenure.services.agent.supervisor.main_process import ChildPipes, Spawn
from tenure.services.agent.supervisor.process_tree import Process
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE, RunRequest
from tenure.services.agent.supervisor.scripts import IsCancelled
from tenure.services.agent.supervisor.start_errors import StartBlame, StartFailure
from tenure.services.agent.supervisor.suspend.namespace import Namespace
from tenure.services.agent.supervisor.suspend.suspender import Suspender


class Ranks:
    def __init__(self, request: RunRequest, suspender: Suspender | None) -> None:
        self.namespace: Namespace | None = None  # If the run has one, `pids` are those in there.
        self.tee_pid: int | None = None  # None unless the output tee is running
        self.tee_exit_code = 0
        self.failed_at: Millis | None = None  # when the first rank failed, by the wall clock
        self._request = request
        self._suspender = suspender
        self._running: dict[int, int] = {}  # ranks, by pid
        self._exit_codes: list[int] = []  # in the order of their exits
        self._first_failed_rank: int | None = None
        self._leaders = {rank for rank, own in enumerate(request.role_ranks) if own.is_leader}
        self._succeeded: set[int] = set()
        self._was_warned = False
        self._has_leader_left = False  # with 0, after a warning, and before any rank had failed
        self._failures: int | None = None  # the reading end of `ChildPipes.failures`
        self._spawns: list[Spawn] = []

    @property
    def exit_code(self) -> int | None:
        """That of the first rank to fail, or 0 once all have succeeded, or else None."""
        if self._has_leader_left:
            return 0
        failure = next(filter(None, self._exit_codes), None)
        return failure or (0 if self._exit_codes and not self._running else None)

    @property
    def exit_code_at_stop(self) -> int | None:
        """75 says that a rank has saved, which counts even if another died of the signal first."""
        return os.EX_TEMPFAIL if os.EX_TEMPFAIL in self._exit_codes else self.exit_code

    @property
    def has_leader_succeeded(self) -> bool:
        return bool(self._leaders) and self._leaders <= self._succeeded

    @property
    def failed_role(self) -> str:
        rank = self._first_failed_rank
        return "" if rank is None else self._request.role_of(rank)

    @property
    def any_running(self) -> bool:
        return bool(self._running)

    @property
    def pids(self) -> Collection[int]:
        return self._running.keys()

    def start(self, capture: tuple[int, int], is_cancelled: IsCancelled) -> None:
        """`capture` has the pipes for standard output and error. This closes our copies of them."""
        writers = set(capture)
        try:
            if self._request.ranks:
                self._failures, failures = os.pipe()
                os.set_blocking(self._failures, False)
                self.tee_pid, by_role = output_tee.start(self._request, capture)
                pipes = {role: ChildPipes(*own, failures) for role, own in by_role.items()}
                writers.update(*pipes.values())
                self._start_all(pipes, is_cancelled)
        finally:
            for writer in writers:
                os.close(writer)

    def record_exits(self, exit_codes: Mapping[int, int]) -> None:
        if (tee := self.tee_pid) is not None and tee in exit_codes:
            self.tee_pid, self.tee_exit_code = None, exit_codes[tee]
        for pid, code in (self.namespace.exit_codes() if self.namespace else exit_codes).items():
            if (rank := self._running.pop(pid, None)) is not None:
                if code and self._first_failed_rank is None:
                    self._first_failed_rank, self.failed_at = rank, wall_clock()
                self._exit_codes.append(code)
                if not code:
                    self._succeeded.add(rank)
                if self._was_warned and self._first_failed_rank is None:
                    self._has_leader_left = self.has_leader_succeeded

    def warn(self) -> bool:
        """Send the signal of --warn-before. Returns whether it reached a process that heeds it.

        Of a job's roles only the leader gets it, since that may need the others until it has saved.
        """
        mains = self._mains()
        if self._request.role_ranks:
            leaders = (pid for pid, rank in self._running.items() if rank in self._leaders)
            mains = filter(None, map(self._command_of, leaders))
        reached = [process_tree.send_warning(main, self._request.stop_signal) for main in mains]
        self._was_warned = any(reached)
        return self._was_warned

    def stop(self) -> Iterator[list[Process]]:
        """Send the stop signal, and yield each wave of processes that the caller must wait for."""
        number, in_container = self._request.stop_signal, self._request.container is not None
        yield from process_tree.send_stop_signal(self._mains(), number, shells_last=in_container)
        if in_container:  # The runtime's command has yet to pass on the exit code.
            yield list(filter(None, map(process_tree.inspect, self._running)))

    def in_containers(self) -> list[int]:
        """A daemon's containers are not our descendants, so they are found by the run's tag."""
        request = self._request
        has_any = request.container or request.may_use_docker
        return process_tree.with_variable(TAG_VARIABLE, request.tag) if has_any else []

    def processes(self) -> list[int]:
        """The ranks' commands and all below them. That leaves out what `tenure exec` started."""
        commands = [each.pid for each in map(self._command_of, self._running) if each]
        return commands + process_tree.descendants(commands)

    def start_failure(self, is_cancelled: IsCancelled) -> StartFailure | None:
        """Why the job's command never started, if so. Call it once, after the ranks have exited."""
        if self._failures is not None and (lines := read_ready(self._failures)):
            blame, _, detail = lines.decode().partition("\n")[0].partition(" ")
            return StartFailure(StartBlame(blame), detail)
        container, rank, code = self._request.container, self._first_failed_rank, self.exit_code
        if container is None or rank is None or not code or is_cancelled():
            return None
        failure = containers.diagnose(container, rank, code, self._request.account, is_cancelled)
        return None if is_cancelled() else failure  # A cancelled query proves nothing.

    def close(self) -> None:
        for spawn in self._spawns:
            spawn.close()
        if self._failures is not None:
            os.close(self._failures)

    def _start_all(self, pipes: Mapping[str, ChildPipes], is_cancelled: IsCancelled) -> None:
        if self._suspender and (namespace := self._suspender.start(pipes[""])):
            self.namespace, self._running = namespace, dict(namespace.ranks)
            return
        for rank in range(len(self._request.ranks)):
            own = pipes[self._request.role_of(rank)]
            self._running[self._start_one(rank, own, is_cancelled)] = rank

    def _start_one(self, rank: int, pipes: ChildPipes, is_cancelled: IsCancelled) -> int:
        """If a spawn fails, a fork tries again, because that can report what is wrong."""
        request = self._request.for_rank(rank)
        if main_process.can_spawn(request):
            self._spawns.append(spawn := Spawn(request, rank, pipes))
            if pid := spawn.pid(is_cancelled):
                return pid
        return main_process.fork(request, rank, pipes)

    def _mains(self) -> Iterator[Process]:
        """The ranks' commands, and the exec tasks that are to stop with the run."""
        return filter(None, [*map(self._command_of, self._running), *tasks_of(os.getpid())])

    def _command_of(self, pid: int) -> Process | None:
        """Until a container has started, the runtime's own command takes the place of the job's."""
        if self.namespace:
            return self.namespace.find(pid)
        inside = None
        if container := self._request.container:
            name = container.name_of(self._running[pid])
            inside = containers.find_command(name, self.in_containers())
        return inside or process_tree.inspect(pid)
