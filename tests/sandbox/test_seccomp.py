"""The tables against libseccomp, and the compiled filters against the tables, for both machines."""

import ctypes
import errno
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver import seccomp
from flowseal.sandbox.forkserver.listener import explain
from flowseal.sandbox.forkserver.syscalls import ALLOWED, OPAQUE
from flowseal.sandbox.forkserver.unlisted import NOTABLE, ROUTINE

REFUSALS = (*seccomp.ALWAYS, *seccomp.UNIX_SOCKETS, *seccomp.MEMORY_FILES)
FILTERS = {machine: seccomp.allow_list(machine, REFUSALS) for machine in kernel.MACHINES}
pytestmark = pytest.mark.parametrize(("column", "machine"), list(enumerate(kernel.MACHINES)))


def verdict(machine, number, arguments=(0,) * 6, arch=None, form="silent"):
    data = struct.pack("<IIQ6Q", number, arch or seccomp.AUDIT_ARCH[machine], 0, *arguments)
    program, position, value = (
        list(struct.iter_unpack("HBBI", getattr(FILTERS[machine], form))),
        0,
        0,
    )
    while True:
        code, if_true, if_false, operand = program[position]
        position += 1
        if code == 0x06:
            return operand
        if code == 0x20:
            value = struct.unpack_from("<I", data, operand)[0]
        elif code == 0x54:
            value &= operand
        else:
            holds = {0x15: value == operand, 0x35: value >= operand}[code]
            position += if_true if holds else if_false


def test_numbers_agree_with_libseccomp(column, machine):
    oracle = ctypes.CDLL("libseccomp.so.2")
    arch = oracle.seccomp_arch_resolve_name(machine.encode())
    assert arch & 0xFFFFFFFF == seccomp.AUDIT_ARCH[machine]
    for name, numbers in (*ALLOWED.items(), *(OPAQUE | ROUTINE | NOTABLE | kernel.NUMBERS).items()):
        known = oracle.seccomp_syscall_resolve_name_arch(arch, name.encode())
        if known == -1:
            assert numbers[0] == numbers[1] > 450, f"{name} is not a recent call"
        else:
            assert numbers[column] == (known if known >= 0 else None), name


def test_only_listed_calls_of_the_native_abi_pass(column, machine):
    listed = {numbers[column] for numbers in ALLOWED.values()}
    for number in (*range(600), *range(0x40000000, 0x40000010)):
        if number not in listed:
            assert verdict(machine, number) == seccomp.RET_ERRNO | errno.ENOSYS
    for foreign in (0x40000003, 0x40000028):
        assert verdict(machine, 1, arch=foreign) == seccomp.RET_KILL_PROCESS


WORDS = st.sampled_from([0, 1, 2, 3, 5, 6, 10, 16, 40, 0o100, 0o4755, 0x5412, 1 << 28, 1 << 32 | 1])


@given(arguments=st.tuples(*[WORDS] * 6))
def test_each_listed_call_passes_unless_a_refusal_holds(column, machine, arguments):
    for name in {refusal.call for refusal in REFUSALS} if any(arguments) else ALLOWED:
        errors = [
            seccomp.RET_ERRNO | refusal.error
            for refusal in REFUSALS
            if refusal.call == name
            and all(
                (arguments[c.argument] & c.mask in c.values) == c.among for c in refusal.conditions
            )
        ]
        if (number := ALLOWED[name][column]) is not None:
            assert verdict(machine, number, arguments) == [*errors, seccomp.RET_ALLOW][0]


@given(arguments=st.tuples(*[WORDS | st.just(8) | st.just(0x80801)] * 6))
def test_reporting_changes_no_verdict_and_no_error(column, machine, arguments):
    numbers = {refusal.number(machine) for refusal in REFUSALS} - {None}
    for number in (*numbers, 0, 101, 435, 599, 0x40000001):
        silent = verdict(machine, number, arguments)
        reporting = verdict(machine, number, arguments, form="reporting")
        assert reporting == (silent if silent == seccomp.RET_ALLOW else seccomp.RET_USER_NOTIF)
        if machine == kernel.MACHINE and silent != seccomp.RET_ALLOW:
            assert seccomp.RET_ERRNO | explain(REFUSALS, number, arguments)[0] == silent
