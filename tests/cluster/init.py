"""A test host's init process. It reaps orphans, logs and rejects every DNS query, and exits when stdin closes."""

import signal
import socket
import sys
import threading
from pathlib import Path

DNS_HEADER_BYTES = 12
NXDOMAIN_HEADER = b"\x81\x83\0\1" + bytes(6)
"""What follows the query's ID: the flags, one question and no records."""


def reject_queries(server, log_file):
    while True:
        query, client_address = server.recvfrom(1024)
        labels = []
        offset = DNS_HEADER_BYTES
        while length := query[offset]:
            labels.append(query[offset + 1 : offset + 1 + length].decode())
            offset += 1 + length
        print(".".join(labels), file=log_file, flush=True)
        server.sendto(query[:2] + NXDOMAIN_HEADER + query[DNS_HEADER_BYTES : offset + 5], client_address)


if __name__ == "__main__":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    dns = socket.socket(type=socket.SOCK_DGRAM)
    dns.bind(("127.0.0.1", 53))
    threading.Thread(target=reject_queries, args=(dns, Path("lookups").open("w")), daemon=True).start()  # noqa: SIM115
    print("up", flush=True)
    sys.stdin.read()
