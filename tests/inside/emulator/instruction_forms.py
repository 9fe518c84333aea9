"""Each form of each instruction, as a piece of assembly that both a GPU and the emulator run on the same inputs."""

import hashlib
import itertools
from dataclasses import dataclass

import numpy as np

from triton_matrix_probe.emulator.datatypes import DTYPES, is_float
from triton_matrix_probe.emulator.numbers import from_numbers

DIRECTIONS = ("rn", "rz", "rm", "rp")
HALVES = ("f16", "f16x2", "bf16", "bf16x2")
INTEGERS = tuple(f"{kind}{bits}" for kind in "su" for bits in (16, 32, 64))
EPSILON = 2.0**-23


@dataclass(frozen=True)
class Form:
    """An input is a type, perhaps after a word that says which values it takes: "whole f16x2"."""

    name: str
    assembly: str
    outputs: tuple
    inputs: tuple
    relative: float = 0.0  # An exact form has neither bound.
    absolute: float = 0.0

    @property
    def exact(self):
        return not (self.relative or self.absolute)

    @property
    def count(self):
        return 2048 if self.exact else 128

    def arrays(self):
        with np.errstate(all="ignore"):
            return [_values(kind, position, self.count) for position, kind in enumerate(self.inputs)]

    def output_sizes(self):
        return [DTYPES[type].itemsize for type in self.outputs]


def noise(seed, count, dtype):
    """The same on every version of numpy."""
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(count * np.dtype(dtype).itemsize), dtype).copy()


def numbers(kind, type, seed, count):
    """The bits of numbers of this kind."""
    pairs = 2 if type.endswith("x2") else 1
    fractions = noise(seed, count * pairs, np.int32) / 2.0**31
    cubes = fractions * fractions * fractions  # A power's last bit depends on the processor.
    scaled = {"whole": np.rint(3 * fractions) + 0.0, "unit": fractions, "moderate": 20 * cubes}[kind]
    if not is_float(type):
        return scaled.astype(np.int64).astype(DTYPES[type]).view(f"u{DTYPES[type].itemsize}")
    scaled = scaled.reshape(count, 2) if pairs == 2 else scaled
    codes = from_numbers(scaled, "f32" if type == "tf32" else type)
    return codes.view(f"u{codes.itemsize}")


def _edges(type):
    bits = 8 * DTYPES[type].itemsize
    top = 1 << (bits - 1)
    if not is_float(type) or bits == 8 or type.startswith(("e", "ue")):
        small = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 127, 128, 255, 256, 0x3210, 0x8F4C, 2**24 + 1, 2**53 + 1]
        return [value % (2 * top) for value in (*small, top - 1, top, top + 1, -1, -2, -128, -129, -(2**24) - 3)]
    if type.endswith("x2"):
        halves = _edges(type[:-2])
        return [low | high << 16 for low, high in zip(halves, halves[3:] + halves[:3], strict=False)]
    mantissa = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}[type]
    unit, infinity = 1 << mantissa, top - (1 << mantissa)
    one = (infinity >> 1) & infinity
    magnitudes = [0, 1, unit - 1, unit, one - 1, one, one + 1, one - unit, one + unit // 2, one + unit + unit // 4]
    magnitudes += [infinity - 1, infinity, one + 15 * unit + unit - 1, min(one + 31 * unit, infinity - 2)]
    return [*magnitudes, *(top | each for each in magnitudes), infinity + unit // 2, top - 1]


def _values(kind, position, count):
    """By default a quarter each of random bits and moderate numbers, and then every pair of edge values."""
    word, _, type = kind.rpartition(" ")
    seed, dtype = f"{kind} {position}", np.dtype(f"u{DTYPES[type].itemsize}")
    if word.endswith("packed"):  # four bytes or two halves to a register
        return numbers(word.split()[0], type, seed, count * 4 // dtype.itemsize).view(np.uint32)
    if word in ("whole", "unit"):
        return numbers(word, type, seed, count)
    values, edges = noise(seed, count, dtype), np.array(_edges(type), dtype)
    if word == "nonzero":
        return np.maximum(_values(type, position, count), 1)
    if word == "byte":
        return values % 80 if position % 2 else values % 256
    if word == "moderate" or (is_float(type) and not type.startswith("ue")):
        chosen = slice(None) if word else slice(count // 4)
        values[chosen] = numbers("moderate", type, seed, count)[chosen]
    if count < len(edges) ** 2:
        values[-len(edges) :] = np.roll(edges, 5 * position)
        return values
    rows = np.arange(count // 2)
    picks = (rows, rows // len(edges))[position] if position < 2 else noise(seed, count // 2, np.uint16)
    values[count // 2 :] = edges[picks % len(edges)]
    return values


def plain(opcode, output, *inputs, **bounds):
    operands = ", ".join(f"${index}" for index in range(1 + len(inputs)))
    return Form(opcode, f"{opcode} {operands};", (output,), inputs, **bounds)


def each(*choices):
    """Every opcode that has one of each of these choices, of which "" leaves the part out."""
    parts = [(choice,) if isinstance(choice, str) else choice for choice in choices]
    return [".".join(filter(None, chosen)) for chosen in itertools.product(*parts)]


def same_types(count, *choices, kind="", **bounds):
    for opcode in each(*choices):
        type = opcode.rpartition(".")[2]
        yield plain(opcode, type, *[f"{kind} {type}".strip()] * count, **bounds)


def registers(first, count):
    return "{" + ", ".join(f"${index}" for index in range(first, first + count)) + "}"


def _integers():
    yield from same_types(2, ("add", "sub", "min", "max", "mul.lo", "mul.hi"), INTEGERS)
    yield from same_types(2, ("add", "min", "max"), ("s16x2", "u16x2"))
    yield from same_types(2, ("add.sat.s32", "sub.sat.s32", "min.relu.s32", "max.relu.s16x2"))
    yield from same_types(3, ("mad.lo", "mad.hi", "sad"), INTEGERS)
    yield from same_types(1, ("abs", "neg"), ("s16", "s32", "s64"))
    for name, type in itertools.product(("div", "rem"), INTEGERS):
        yield plain(f"{name}.{type}", type, type, f"nonzero {type}")
    for type, wide in (("s16", "s32"), ("u16", "u32"), ("s32", "s64"), ("u32", "u64")):
        yield plain(f"mul.wide.{type}", wide, type, type)
        yield plain(f"mad.wide.{type}", wide, type, type, wide)
    for opcode in each(("dp4a", "dp2a.lo", "dp2a.hi"), ("s32", "u32"), ("s32", "u32")):
        yield plain(opcode, "b32", "b32", "b32", "b32")
    for name, type in itertools.product(("add", "sub"), ("u32", "u64")):
        chain = f"{name}.cc.{type} $0, $3, $4; {name}c.cc.{type} $1, $4, $5; {name}c.{type} $2, $3, $5;"
        yield Form(f"{name}.cc.{type}", chain, (type,) * 3, (type,) * 3)
    chain = "mad.lo.cc.u32 $0, $3, $4, $5; madc.hi.cc.u32 $1, $3, $4, $5; madc.lo.u32 $2, $4, $5, $3;"
    yield Form("mad.cc", chain, ("u32",) * 3, ("u32",) * 3)


def _bits():
    widths = ("b16", "b32", "b64")
    yield from same_types(2, ("and", "or", "xor"), widths)
    yield from same_types(1, ("not", "cnot"), widths)
    yield from same_types(1, "brev", widths[1:])
    yield from same_types(3, (*each("shf", ("l", "r"), ("wrap", "clamp")), "prmt"), "b32")
    yield from same_types(2, "bmsk", ("wrap", "clamp"), "b32")
    for opcode in (*each("shl", widths), *each("shr", INTEGERS)):
        yield plain(opcode, opcode[4:], opcode[4:], "u32")
    for type in ("s32", "u32", "s64", "u64"):
        yield plain(f"bfe.{type}", type, type, "byte u32", "byte u32")
        yield from (plain(opcode, "u32", type) for opcode in each("bfind", ("", "shiftamt"), type))
    for type in widths[1:]:
        yield plain(f"bfi.{type}", type, type, type, "byte u32", "byte u32")
        yield from (plain(f"{name}.{type}", "u32", type) for name in ("popc", "clz"))
    for table in (0, 0x1A, 0x96, 0xE8, 0xFF):
        yield Form(f"lop3 {table}", f"lop3.b32 $0, $1, $2, $3, {table};", ("b32",), ("b32",) * 3)
    swap = ".reg .b16 a, b, c, d; mov.b64 {a, b, c, d}, $2; mov.b32 $0, {d, a}; mov.b64 $1, {c, 7, b, a};"
    yield Form("mov of vectors", swap, ("b32", "b64"), ("b64",))


def _reals():
    for count, names in ((2, ("add", "sub", "mul")), (3, ("fma",))):
        yield from same_types(count, names, DIRECTIONS, ("f32", "ftz.f32", "sat.f32", "f64"))
        yield from same_types(count, names, "rn", (*HALVES, "ftz.f16", "sat.f16", "ftz.f16x2"))
    yield from same_types(3, "fma.rn.relu", HALVES)
    yield from same_types(2, "div", DIRECTIONS, ("f32", "ftz.f32", "f64"))
    yield from same_types(1, ("sqrt", "rcp"), DIRECTIONS, ("f32", "ftz.f32", "f64"))
    yield from same_types(1, ("abs", "neg"), ("f32", "ftz.f32", "f64", *HALVES))
    yield from same_types(2, ("min", "max"), ("", "NaN", "xorsign.abs"), ("f32", "ftz.f32", *HALVES))
    yield from same_types(2, ("min.f64", "max.f64", "copysign.f32", "copysign.f64"))

    singles, tiny = ("f32", "ftz.f32"), 2.0**-126
    yield from same_types(2, "div", ("full", "approx"), singles, kind="moderate", relative=2 * EPSILON, absolute=tiny)
    near = {"kind": "moderate", "relative": 3 * EPSILON, "absolute": tiny}
    yield from same_types(1, ("sqrt", "rcp", "rsqrt", "ex2"), "approx", singles, **near)
    yield from same_types(1, "lg2.approx", singles, kind="moderate", relative=2 * EPSILON, absolute=2 * EPSILON)
    yield from same_types(1, ("sin", "cos"), "approx", singles, kind="unit", absolute=2.0**-20)
    yield from same_types(1, "tanh.approx.f32", kind="moderate", relative=2.0**-11)
    halves = {"kind": "moderate", "relative": 2.0**-9, "absolute": 2.0**-24}
    yield from same_types(1, ("tanh", "ex2"), "approx", ("f16", "f16x2"), **halves)
    yield from same_types(1, ("tanh.approx", "ex2.approx.ftz"), HALVES[2:], kind="moderate", relative=2.0**-7)
    yield from same_types(1, ("rcp", "rsqrt"), "approx.ftz.f64", kind="moderate", relative=2.0**-19)
    yield from same_types(1, "rsqrt.approx.f64", kind="moderate", relative=2.0**-51)


def _predicate(opcode, *inputs):
    operands = ", ".join(f"${1 + index}" for index in range(len(inputs)))
    return Form(opcode, f".reg .pred p; {opcode} p, {operands}; selp.b32 $0, 1, 0, p;", ("b32",), inputs)


def _comparisons():
    orders = ("eq", "ne", "lt", "le", "gt", "ge")
    of_floats = (*orders, *(f"{order}u" for order in orders), "num", "nan")
    opcodes = each("setp", orders, ("s16", "u32", "s32", "u64")) + each("setp", ("lo", "ls", "hi", "hs"), "u32")
    for opcode in opcodes + each("setp", of_floats, ("f32", "f64", "f16", "bf16")) + ["setp.eq.ftz.f32"]:
        yield _predicate(opcode, *[opcode.rpartition(".")[2]] * 2)
    classes = ("finite", "infinite", "number", "notanumber", "normal", "subnormal")
    yield from (_predicate(opcode, opcode[-3:]) for opcode in each("testp", classes, ("f32", "f64")))
    for opcode in each("setp.lt", ("and", "or", "xor"), ("s32", "f16x2")):
        assembly = f".reg .pred p, q, c; setp.gt.s32 c, $4, 5; {opcode} p|q, $2, $3, !c;"
        type = opcode.rpartition(".")[2]
        yield Form(opcode, assembly + "selp.b32 $0, 1, 0, p; selp.b32 $1, 1, 0, q;", ("b32",) * 2, (type, type, "s32"))
    pairs = ("u32.f32", "f32.s32", "f16.f32", "f16x2.f16x2", "u32.f16x2", "bf16x2.bf16x2", "u16.f16")
    for result, type in (pair.split(".") for pair in pairs):
        yield plain(f"set.le.{result}.{type}", result, type, type)
    yield from (plain(f"slct.b32.{type}", "b32", "b32", "b32", type) for type in ("s32", "f32"))


def _conversions():
    def convert(modifiers, targets, sources):
        for opcode in each("cvt", modifiers, targets, sources):
            target, source = opcode.split(".")[-2:]
            count = 2 if target.endswith("x2") and source == "f32" else 1
            # A byte is held in a register of 16 bits.
            wider = {"s8": "s16", "u8": "u16"}
            yield plain(opcode, wider.get(target, target), *[wider.get(source, source)] * count)

    integers, whole = ("s8", "u8", *INTEGERS), [f"{direction}i" for direction in DIRECTIONS]
    yield from convert("", integers, integers)
    yield from convert("sat", ("s8", "u8", "s16", "u16", "u32"), ("s32", "s64", "u64"))
    yield from convert(DIRECTIONS, ("f16", "bf16", "f32", "f64"), ("s16", "s32", "u32", "s64", "u64"))
    yield from convert(whole, ("s32", "u64"), ("f32", "f64"))
    yield from convert("rzi", ("s8", "u8", "s16", "u16", "u32", "s64"), ("f16", "f32", "f64"))
    yield from convert(("rzi", "rpi"), ("s16", "s32"), "bf16")
    yield from convert(("rmi.ftz", "rni.ftz"), ("s32", "f32"), "f32")
    for type in ("f16", "bf16", "f32", "f64"):
        yield from convert(whole, type, type)
    yield from convert(DIRECTIONS, ("f16", "bf16"), ("f32", "f64"))
    yield from convert((*DIRECTIONS, "rn.ftz", "rn.sat"), "f32", "f64")
    yield from convert("", ("f32", "f64"), ("f16", "bf16"))
    yield from convert(("", "ftz"), "f64", "f32")
    yield from convert(("sat", "ftz"), "f32", "f32")
    yield from convert(("", "rn"), "bf16", "f16")
    yield from convert("rn", "f16", "bf16")
    yield from convert(("rn", "rz"), ("f16x2", "bf16x2"), "f32")
    yield from convert(("rn.relu", "rn.satfinite", "rz.satfinite"), HALVES, "f32")
    yield from convert(("rna", "rn", "rz"), "tf32", "f32")
    yield from convert(("rn.satfinite", "rn.satfinite.relu"), ("e4m3x2", "e5m2x2"), ("f32", "f16x2"))
    yield from convert(("rn", "rn.relu"), "f16x2", ("e4m3x2", "e5m2x2"))


def _warps():
    for mode, bounds in itertools.product(("up", "down", "bfly", "idx"), (0, 31, 0x101F, 0x1800, 0x1C03)):
        assembly = f".reg .pred p; shfl.sync.{mode}.b32 $0|p, $2, $3, {bounds}, -1; selp.b32 $1, 1, 0, p;"
        yield Form(f"shfl.{mode} {bounds}", assembly, ("b32",) * 2, ("b32",) * 2)
    halves = ".reg .b32 m; .reg .pred p; and.b32 m, %thread, 16; shl.b32 m, 0xffff, m;"
    for mask in ("-1", "m"):
        for mode in ("any", "all", "uni"):
            vote = f"setp.gt.u32 p, $1, 9; vote.sync.{mode}.pred p, p, {mask}; selp.b32 $0, 1, 0, p;"
            yield Form(f"vote.{mode} {mask}", halves + vote, ("b32",), ("whole u32" if mode == "any" else "b32",))
        ballot = f"setp.gt.s32 p, $1, 0; vote.sync.ballot.b32 $0, p, {mask};"
        yield Form(f"vote.ballot {mask}", halves + ballot, ("b32",), ("b32",))
        reductions = each(("add", "min", "max"), ("s32", "u32")) + each(("and", "or", "xor"), "b32")
        for opcode in (*each("redux.sync", reductions), "match.any.sync.b32"):
            yield Form(f"{opcode} {mask}", f"{halves} {opcode} $0, $1, {mask};", ("b32",), ("b32",))
    yield Form("elect", ".reg .pred p; elect.sync $0|p, -1; selp.b32 $1, 1, 0, p;", ("b32",) * 2, ())
    for name in ("laneid", "ntid.x", "nctaid.x", *(f"lanemask_{each}" for each in ("eq", "lt", "le", "gt", "ge"))):
        yield Form(name, f"mov.u32 $0, %{name};", ("b32",), ())


_TILE = (
    ".shared .align 1024 .b8 tile[8192]; .reg .b32 base, own; mov.u32 base, tile; mad.lo.u32 own, %thread, 16, base;"
)


def _atomics():
    operations = each(("add", "min", "max"), ("s32", "u32", "u64")) + each(("inc", "dec"), "u32")
    operations += [*each(("and", "or", "xor", "exch", "cas"), ("b32", "b64")), "cas.b16", "add.f32", "add.f64"]
    for operation, space in itertools.product(operations + each("add.noftz", HALVES), ("global", "shared")):
        type = operation.rpartition(".")[2]
        bits, place = 8 * DTYPES[type].itemsize, "[%address1]" if space == "global" else "[own]"
        given = "$3, $4" if operation.startswith("cas") else "$3"
        assembly = f"{_TILE} st.{space}.b{bits} {place}, $2; atom.{space}.{operation} $0, {place}, {given};"
        assembly += f"ld.volatile.{space}.b{bits} $1, {place};"
        yield Form(f"atom.{space}.{operation}", assembly, (type, type), (type,) * 3)
    contended = "st.shared.b32 [own], 0; bar.sync 0; and.b32 $0, $1, 48; add.u32 $0, $0, base;"
    contended += "red.shared.add.u32 [$0], $1; bar.sync 0; ld.shared.b32 $0, [own];"
    yield Form("red with contention", _TILE + contended, ("b32",), ("b32",))


def _memory():
    for type in ("s8", "u8", "s16", "u16"):
        yield Form(f"ld.{type}", f"ld.global.{type} $0, [%address1+2];", ("b32",), ("b32",))
    for wanted in (0, 3, 8):
        copy = f"st.shared.b64 [own], -1; cp.async.ca.shared.global [own], [%address1], 8, {wanted};"
        yield Form(
            f"cp.async {wanted}", f"{_TILE} {copy} cp.async.wait_all; ld.shared.b64 $0, [own];", ("b64",), ("b64",)
        )
    generic = ".reg .b64 a; cvt.u64.u32 a, own; cvta.shared.u64 a, a; st.b32 [a+4], $1; ld.shared.b32 $0, [own+4];"
    yield Form("generic address", _TILE + generic, ("b32",), ("b32",))
    fill = f"{_TILE} st.shared.v4.b32 [own], {registers(4, 4)}; bar.sync 0; xor.b32 base, own, 80;"
    for count, turn in itertools.product((1, 2, 4), ("", ".trans")):
        shape = f"sync.aligned.m8n8.x{count}{turn}.shared.b16"
        load = f"ldmatrix.{shape} {registers(0, count)}, [base];"
        store = (
            f"stmatrix.{shape} [base], {registers(4, count)}; bar.sync 0; ld.shared.v4.b32 {registers(0, 4)}, [own];"
        )
        yield Form(f"ldmatrix.{shape}", fill + load, ("b32",) * 4, ("b32",) * 4)
        yield Form(f"stmatrix.{shape}", fill + store, ("b32",) * 4, ("b32",) * 4)
    yield plain("movmatrix.sync.aligned.m8n8.trans.b16", "b32", "b32")


# The sums are of up to 32 products below 1. Hopper keeps only some 14 bits when it sums products of fp8.
_SUM_BOUNDS = {"f16": 2.0**-7, "f32": 2.0**-19, "f64": 2.0**-48, "fp8": 2.0**-8}


def _product_kinds(result, type):
    """Whole numbers must agree exactly."""
    yield "whole", {}
    if result != "s32":
        yield "unit", {"absolute": _SUM_BOUNDS["fp8" if type.startswith("e") else result]}


def _matrices():
    shapes = [(16, k, *types.split()) for k in (8, 16) for types in ("f32 f16 f16", "f16 f16 f16", "f32 bf16 bf16")]
    shapes += [(16, 4, "f32", "tf32", "tf32"), (16, 8, "f32", "tf32", "tf32"), (8, 16, "s32", "s8", "s8")]
    shapes += [(16, 16, "s32", "u8", "s8"), (16, 32, "s32", "s8", "u8"), (8, 4, "f64", "f64", "f64")]
    shapes += [(16, 32, "f32", "e4m3", "e5m2"), *((16, k, "f64", "f64", "f64") for k in (4, 8, 16))]
    for m, k, result, left, right in shapes:
        per_register = 1 if left == "f64" else 4 // DTYPES[left].itemsize
        a, b, c = m * k // 32 // per_register, k // 4 // per_register, m // (8 if result == "f16" else 4)
        opcode = f"mma.sync.aligned.m{m}n8k{k}.row.col.{result}.{left}.{right}.{result}"
        operands = registers(0, c), registers(c, a), registers(c + a, b), registers(c + a + b, c)
        for kind, bounds in _product_kinds(result, left):
            words, total = kind if left == "f64" else f"{kind} packed", "f16x2" if result == "f16" else result
            inputs = (f"{words} {left}",) * a + (f"{words} {right}",) * b + (f"{kind} {total}",) * c
            yield Form(f"{opcode} {kind}", f"{opcode} {', '.join(operands)};", (total,) * c, inputs, **bounds)


def _warpgroups():
    plain_types = [("f32", "bf16", 16, ", 1, 1, 0"), ("f16", "f16", 16, ", 1, 1, 0"), ("f32", "tf32", 8, ", 1, -1")]
    plain_types += [("f32", "e4m3", 32, ", 1, 1"), ("s32", "s8", 32, "")]
    cases = [(*types, 0) for types in plain_types]
    cases += [("f32", "f16", 16, f", -1, 1, {turned}", swizzle) for turned in (0, 1) for swizzle in range(4)]
    for result, type, k, options, swizzle in cases:
        c, total = (4, "f16x2") if result == "f16" else (8, result)
        fill = "".join(f"st.shared.v4.b32 [own+{2048 * n}], {registers(2 * c + n, 4)};" for n in range(4))
        fields = swizzle << 62 | (1024 >> 4) << 32 | (2048 >> 4) << 16
        opcode = f"wgmma.mma_async.sync.aligned.m64n16k{k}.{result}.{type}.{type}"
        assembly = f"""{_TILE} {fill} fence.proxy.async; bar.sync 0;
            .reg .b64 d; shr.u32 base, base, 4; cvt.u64.u32 d, base; or.b64 d, d, {fields};
            {"".join(f"mov.b32 ${n}, ${c + n};" for n in range(c))} wgmma.fence.sync.aligned;
            {opcode} {registers(0, c)}, {registers(2 * c + 3, 4)}, d, 1{options};
            wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
        for kind, bounds in list(_product_kinds(result, type))[: 1 if swizzle else 2]:
            inputs = (f"{kind} {total}",) * c + (f"{kind} packed {type}",) * 7
            yield Form(f"{opcode}{options} swizzle {swizzle} {kind}", assembly, (total,) * c, inputs, **bounds)


_FAMILIES = (_integers, _bits, _reals, _comparisons, _conversions, _warps, _atomics, _memory, _matrices, _warpgroups)
FORMS = {form.name: form for family in _FAMILIES for form in family()}
