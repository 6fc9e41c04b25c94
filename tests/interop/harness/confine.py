"""Runs a command as a container or a service manager might: with less than root has.

With no command, prints what this kernel then answers to io_uring_setup.
"""

import argparse
import ctypes
import errno
import os
import resource
import struct
import sys

# The same on x86-64 and arm64.
_IO_URING_SETUP, _IO_URING_REGISTER = 425, 427
_IO_URING_PARAMS_BYTES = 120
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_BPF_LOAD, _BPF_IF_AT_LEAST, _BPF_IF_ABOVE, _BPF_RETURN = 0x20, 0x35, 0x25, 0x06
_SECCOMP_RET_ERRNO, _SECCOMP_RET_ALLOW = 0x0005_0000, 0x7FFF_0000

_libc = ctypes.CDLL(None, use_errno=True)


def confined(*options: str | int) -> list[str | int]:
    """The words to put before a command."""
    return [sys.executable, "-I", __file__, *options, "--"]


def _deny_io_uring(error: int) -> None:
    """Fails io_uring's three calls. With EPERM, that is what Docker's default profile does."""
    instructions = [
        (_BPF_LOAD, 0, 0, 0),  # the call's number
        (_BPF_IF_AT_LEAST, 0, 2, _IO_URING_SETUP),
        (_BPF_IF_ABOVE, 1, 0, _IO_URING_REGISTER),
        (_BPF_RETURN, 0, 0, _SECCOMP_RET_ERRNO | error),
        (_BPF_RETURN, 0, 0, _SECCOMP_RET_ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    program = ctypes.create_string_buffer(
        struct.pack("HP", len(instructions), ctypes.addressof(code))
    )
    _prctl(_PR_SET_NO_NEW_PRIVS, 1, 0)
    _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program))


def _prctl(option: int, first: int, second: int) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")


def _try_ring() -> str:
    params = ctypes.create_string_buffer(_IO_URING_PARAMS_BYTES)
    ring = _libc.syscall(ctypes.c_long(_IO_URING_SETUP), ctypes.c_long(8), params)
    return "OK" if ring >= 0 else errno.errorcode[ctypes.get_errno()]


def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deny-io-uring", type=int, metavar="ERRNO")
    parser.add_argument("--memlock", type=int, metavar="BYTES")
    parser.add_argument("--user", type=int, metavar="UID")
    parser.add_argument("command", nargs="*")
    options = parser.parse_args()

    if options.deny_io_uring:
        _deny_io_uring(options.deny_io_uring)
    if options.memlock is not None:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (options.memlock, options.memlock))
    if options.user is not None:
        os.setgroups([])
        os.setgid(options.user)
        os.setuid(options.user)
    if options.command:
        os.execv(options.command[0], options.command)
    print(_try_ring())


if __name__ == "__main__":
    _main()
