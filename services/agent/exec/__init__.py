"""The host's side of `tenure exec`, which shells, port forwarding and `srun` also use.

Hosts accept no connections. So the client and the agent each open a WebSocket to the API, which
joins the two. This is the path of `tenure exec 812 -- nvidia-smi`, with files under services/:

    the command              cli/commands/interactive/exec.py
      │  calls `enter`, and then cli/commands/interactive/console.py copies to and from the terminal
    the client               client/entering.py, client/exec/process.py
      │  1. asks for a ticket with POST /v1/relay/jobs/812/enter
    the API's relay          api/exec/relay.py
      │  2. checks that the job is the caller's and is running, and gives the agent a ticket too
    the agent's tunnel       agent/exec/tunnel.py
      │  3. gets that by long-polling, opens a WebSocket, and joins it to the run's Unix socket
      │     The client then gets its ticket, opens its own WebSocket, and sends an OPEN frame.
      │     From here on, the relay and the tunnel only copy bytes.
    the run's supervisor     agent/supervisor/exec_socket.py
      │  4. accepts the connection, and forks
    the helper               agent/supervision/entering/usher.py, the path that 0.1.0 imports
      │  5. takes on the run's limits and account, reads the OPEN frame, and makes a target
    the session              agent/exec/session.py, in the helper's process
      │  6. answers OPENED, and passes input, output and signals between frames and the target
    the target               agent/exec/targets.py
      │  7. forks, on pipes or on a pseudo-terminal from terminals.py
    nvidia-smi               `exec_in_run` in agent/supervisor/main_process.py

The frames are defined in schemas/http/exec_stream.py, and only the client and the session read
them. So the API or the agent may restart: the client connects again, the new helper hands the
connection to the session that is waiting for it, and both ends resend what was not acknowledged.

For `ssh`, the target is the server in `ssh/`. `shell.py` reaches the server of a shell's run.

The last frame has the exit code. If the client hangs up first, the process gets SIGHUP and then
SIGKILL. It is a descendant of the supervisor, so it never outlives the run.
"""
