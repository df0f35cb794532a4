"""A rank that speaks PMI-1 or PMI-2, and prints what the next rank published.

With a second argument, the last rank fails where MPI's ranks would wait for it.
"""

import os
import re
import socket
import sys

host, port = os.environ["PMI_PORT"].split(":")
stream = socket.create_connection((host, int(port))).makefile("rw")


def ask_1(line, lines=1):
    print(line, file=stream, flush=True)
    return dict(re.findall(r"(\S+?)=(\S*)", "".join(stream.readline() for _ in range(lines))))


def ask_2(text):
    print(f"{len(text):<6}{text}", end="", file=stream, flush=True)
    return dict(re.findall(r"([^=;]+)=((?:[^;]|;;)*);", stream.read(int(stream.read(6)))))


def version_1():
    own = ask_1(f"cmd=initack pmiid={os.environ['PMI_ID']}", lines=4)
    rank, size = int(own["rank"]), int(own["size"])
    ask_1("cmd=init pmi_version=1 pmi_subversion=1")
    if sys.argv[2:] and rank == size - 1:
        sys.exit(5)
    ask_1(f"cmd=put key=k{rank} value=from{rank}")
    ask_1("cmd=barrier_in")
    found = [
        ask_1(f"cmd=get key={key}") for key in (f"k{(rank + 1) % size}", "PMI_process_mapping")
    ]
    ask_1("cmd=finalize")
    print(rank, size, *(each["value"] for each in found))


def version_2():
    ask_1("cmd=init pmi_version=2 pmi_subversion=0")
    own = ask_2(f"cmd=fullinit;pmirank={os.environ['PMI_ID']};")
    rank, size = int(own["rank"]), int(own["size"])
    ask_2(f"cmd=kvs-put;key=k{rank};value=from;;{rank};")
    ask_2("cmd=kvs-fence;")
    found = ask_2(f"cmd=kvs-get;key=k{(rank + 1) % size};")
    ask_2("cmd=finalize;")
    print(rank, size, found["value"])


{"1": version_1, "2": version_2}[sys.argv[1]]()
