"""Runs a command under a container's seccomp profile, compiled by libseccomp as runc does it."""

import ctypes
import json
import os
import sys
from typing import Any

Profile = dict[str, Any]

_ACTIONS = {"SCMP_ACT_KILL_PROCESS": 0x8000_0000, "SCMP_ACT_ALLOW": 0x7FFF_0000}
_ERRNO_ACTION = 0x0005_0000
_COMPARISONS = {"SCMP_CMP_EQ": 4, "SCMP_CMP_MASKED_EQ": 7}
_UNKNOWN_CALL = -1


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("op", ctypes.c_int),
        ("value", ctypes.c_uint64),
        ("value_two", ctypes.c_uint64),
    )


def filtered(profile: Profile) -> list[str]:
    """The words to put before a command."""
    return [sys.executable, "-I", __file__, json.dumps(profile)]


def is_known(call: str) -> bool:
    return bool(_library().seccomp_syscall_resolve_name(call.encode()) != _UNKNOWN_CALL)


def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    return library


def _action(name: str, error: int | None) -> ctypes.c_uint32:
    if name == "SCMP_ACT_ERRNO":
        assert error, "runtimes differ on the default error"
        return ctypes.c_uint32(_ERRNO_ACTION | error)
    return ctypes.c_uint32(_ACTIONS[name])


def _check(result: int, what: str) -> None:
    if result < 0:
        raise OSError(-result, f"libseccomp refuses {what}: {os.strerror(-result)}")


def _load(profile: Profile) -> None:
    library = _library()
    default = _action(profile["defaultAction"], profile.get("defaultErrnoRet"))
    context = ctypes.c_void_p(library.seccomp_init(default))
    for name in profile.get("architectures", []):
        token = library.seccomp_arch_resolve_name(name.removeprefix("SCMP_ARCH_").lower().encode())
        assert token, f"unknown architecture {name}"
        if library.seccomp_arch_exist(context, token) != 0:
            _check(library.seccomp_arch_add(context, token), name)

    for rule in profile["syscalls"]:
        action = _action(rule["action"], rule.get("errnoRet"))
        tests = [
            _Comparison(arg["index"], _COMPARISONS[arg["op"]], arg["value"], arg.get("valueTwo", 0))
            for arg in rule.get("args", [])
        ]
        array = (_Comparison * len(tests))(*tests)
        for name in rule["names"]:
            call = library.seccomp_syscall_resolve_name(name.encode())
            if call != _UNKNOWN_CALL:
                _check(
                    library.seccomp_rule_add_array(context, action, call, len(tests), array), name
                )
    _check(library.seccomp_load(context), "the filter")


if __name__ == "__main__":
    _load(json.loads(sys.argv[1]))
    os.execvp(sys.argv[2], sys.argv[2:])
