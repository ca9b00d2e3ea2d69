"""The few eBPF instructions that our programs use, as the kernel's instruction set encodes them.

R0 holds a result, R1 to R5 a helper's arguments, and R6 to R9 survive a call. FRAME points just
past the stack. A program is a list of instructions, in which a string labels a place.
"""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Literal, NamedTuple


class Register(IntEnum):
    R0, R1, R2, R3, R4, R5, R6, R7, R8, R9, FRAME = range(11)


class Instruction(NamedTuple):
    code: int
    target: int = 0
    source: int = 0
    offset: int | str = 0
    constant: int = 0


Code = Sequence[Instruction | str]
Size = Literal[4, 8]

_LDX, _ST, _STX, _JMP, _ALU64 = 0x01, 0x02, 0x03, 0x05, 0x07
_FROM_REGISTER, _MEMORY = 0x08, 0x60
_SIZES = {4: 0x00, 8: 0x18}
_ADD, _RSH, _MOV, _CALL, _EXIT = 0x00, 0x70, 0xB0, 0x80, 0x90
_TESTS = {"==": 0x10, ">=": 0x30, "!=": 0x50}
_LOAD_WIDE, _PSEUDO_MAP_FD = 0x18, 1


def _operate(code: int, target: Register, operand: int, label: int | str = 0) -> Instruction:
    if isinstance(operand, Register):
        return Instruction(code | _FROM_REGISTER, target, operand, label)
    return Instruction(code, target, 0, label, operand)


def move(target: Register, operand: int) -> Instruction:
    return _operate(_ALU64 | _MOV, target, operand)


def add(target: Register, operand: int) -> Instruction:
    return _operate(_ALU64 | _ADD, target, operand)


def shift_right(target: Register, bits: int) -> Instruction:
    return _operate(_ALU64 | _RSH, target, bits)


def load(target: Register, base: Register, offset: int, size: Size) -> Instruction:
    return Instruction(_LDX | _MEMORY | _SIZES[size], target, base, offset)


def store(base: Register, offset: int, operand: int, size: Size) -> Instruction:
    if isinstance(operand, Register):
        return Instruction(_STX | _MEMORY | _SIZES[size], base, operand, offset)
    return Instruction(_ST | _MEMORY | _SIZES[size], base, 0, offset, operand)


def load_wide(target: Register, value: int, kind: int = 0) -> Code:
    low, high = struct.unpack("<ii", struct.pack("<Q", value))
    return [Instruction(_LOAD_WIDE, target, kind, 0, low), Instruction(0, constant=high)]


def load_map(target: Register, descriptor: int) -> Code:
    return load_wide(target, descriptor, _PSEUDO_MAP_FD)


def point_at_stack(target: Register, offset: int) -> Code:
    return [move(target, Register.FRAME), add(target, offset)]


def jump_if(left: Register, test: str, right: int, label: str) -> Instruction:
    return _operate(_JMP | _TESTS[test], left, right, label)


def jump(label: str) -> Instruction:
    return Instruction(_JMP, offset=label)


def call(helper: int) -> Instruction:
    return Instruction(_JMP | _CALL, constant=helper)


def finish(verdict: int) -> Code:
    return [move(Register.R0, verdict), Instruction(_JMP | _EXIT)]


def assemble(code: Code) -> bytes:
    instructions: list[Instruction] = []
    places = {}
    for item in code:
        if isinstance(item, str):
            places[item] = len(instructions)
        else:
            instructions.append(item)
    words = []
    for following, (operation, target, source, offset, constant) in enumerate(instructions, 1):
        distance = places[offset] - following if isinstance(offset, str) else offset
        words.append(struct.pack("<BBhi", operation, source << 4 | target, distance, constant))
    return b"".join(words)
