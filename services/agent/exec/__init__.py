"""The host's side of `tenure exec`, which shells, port forwarding and `srun` also use.

Hosts accept no connections. So the client and the agent each open a WebSocket to the API, which
joins the two. This is the path of `tenure exec 812 -- nvidia-smi`, with files under services/:

    the command              cli/commands/interactive/exec.py
      │  calls `enter`, and later copies between the terminal and the process
    the client               client/entering.py, client/exec/process.py
      │  1. POST /v1/relay/jobs/812/enter, which waits for step 2
      │  3. opens a WebSocket with the ticket that it got, and sends an OPEN frame
    the API's relay          api/exec/relay.py
      │  checks that the job is the caller's and is running, and then only copies bytes
    the agent's tunnel       agent/exec/tunnel.py
      │  2. gets an attach request by long-polling, and opens its own WebSocket with that ticket
      │  connects to the Unix socket in the run's folder, and then only copies bytes
    the run's supervisor     agent/supervisor/exec_socket.py
      │  4. accepts the connection, and forks
    the helper               agent/supervision/entering/usher.py
      │  5. takes on the run's limits and account, reads the OPEN frame, and makes a target
    the session              agent/exec/session.py, in the helper's process
      │  6. answers OPENED, and passes input, output and signals between frames and the target
    the target               agent/exec/targets.py
      │  forks, on pipes or on a pseudo-terminal from terminals.py
    nvidia-smi               `exec_in_run` in agent/supervisor/main_process.py

The frames are defined in schemas/http/exec_stream.py, and only the client and the session read
them. So the API or the agent may restart: the client connects again, the new helper hands the
connection to the session that is waiting for it, and both ends resend what was not acknowledged.

The last frame has the exit code. If the client hangs up first, the process gets SIGHUP and then
SIGKILL. It is a descendant of the supervisor, so it never outlives the run.
"""
