"""Which user of this machine holds the other end of a TCP connection, as Linux reports it."""

import ipaddress
import socket
import struct
from contextlib import suppress
from pathlib import Path

type Address = tuple[str, int]

NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, TCP_LISTEN = 4, 20, 1, 10
# From linux/inet_diag.h, each after a netlink header: `inet_diag_req_v2`, and the state, uid and inode of the answer.
REQUEST, ANSWER = struct.Struct("=IHH8x BB2xi 2s2s16s16s4xq"), struct.Struct("=4xH10x xB62xII")


def user_of(client: Address, server: Address) -> int | None:
    """None if it cannot be told. A socket that was closed has no inode, and would pass for root's."""
    for source in _from_netlink, _from_tables:
        with suppress(OSError, AttributeError):  # the system lacks it
            if found := source(client, server):
                user, inode = found
                return user if inode else None
    return None


def _from_netlink(client: Address, server: Address) -> tuple[int, int] | None:
    """It takes microseconds, but some kernels and sandboxes lack it."""
    source, target = (ipaddress.ip_address(host) for host, _ in (client, server))
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    header, ports = (REQUEST.size, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST), (client[1].to_bytes(2), server[1].to_bytes(2))
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(REQUEST.pack(*header, family, socket.IPPROTO_TCP, -1, *ports, source.packed, target.packed, -1))
        kind, state, user, inode = ANSWER.unpack_from(kernel.recv(8192).ljust(ANSWER.size, b"\0"))
    return (user, inode) if kind == SOCK_DIAG_BY_FAMILY and state != TCP_LISTEN else None


def _from_tables(client: Address, server: Address) -> tuple[int, int] | None:
    """They spell an address in 32-bit words. An IPv6 socket may hold an IPv4 address."""

    def spelt(host: str, port: int) -> str:
        words = memoryview(ipaddress.ip_address(host).packed).cast("I")
        return "".join(f"{word:08X}" for word in words) + f":{port:04X}"

    for table, prefix in [("tcp6", "")] if ":" in client[0] else [("tcp", ""), ("tcp6", "::ffff:")]:
        wanted = [spelt(prefix + host, port) for host, port in (client, server)]
        for row in map(str.split, Path("/proc/net", table).read_text().splitlines()):
            if row[1:3] == wanted:
                return int(row[7]), int(row[9])
    return None
