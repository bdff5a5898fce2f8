"""A C type as ctypes or a compiler's debug information describes it, and the comparison of two."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, field

from elftools.dwarf.die import DIE


@dataclass
class Shape:
    kind: str
    """void, signed, unsigned, char, enum, float, pointer, array, struct or function."""
    size: int | None = None
    """None for a struct that the header leaves opaque."""
    target: "Shape | None" = None
    """What a pointer points to, an array holds, or a function returns."""
    arguments: list["Shape"] = field(default_factory=list)
    fields: dict[str, tuple[int, "Shape"]] = field(default_factory=dict)

    def __str__(self) -> str:
        if self.kind == "pointer":
            return f"pointer to {self.target}"
        return self.kind if self.size is None else f"{self.size}-byte {self.kind}"


VOID = Shape("void")
_POINTER_SIZE = ctypes.sizeof(ctypes.c_void_p)


def from_ctypes(declared: type | None) -> Shape:
    if declared is None:
        return VOID
    size = ctypes.sizeof(declared)
    if issubclass(declared, ctypes.Structure | ctypes.Union):
        fields = {name: (getattr(declared, name).offset, from_ctypes(t)) for name, t in declared._fields_}
        return Shape("struct", size, fields=fields)
    if issubclass(declared, ctypes.Array):
        return Shape("array", size, from_ctypes(declared._type_))
    if issubclass(declared, ctypes._Pointer):
        return Shape("pointer", size, from_ctypes(declared._type_))
    code = declared._type_
    if code in "Pz":
        return Shape("pointer", size, VOID if code == "P" else Shape("char", 1))
    kinds = {"bhilq": "signed", "BHILQ?": "unsigned", "c": "char", "fd": "float"}
    return Shape(next(kind for codes, kind in kinds.items() if code in codes), size)


def from_dwarf(user: DIE, *, pointers_to_follow: int = 3) -> Shape:
    """The type of a variable, parameter, member or typedef. The limit ends self-referring structs."""
    if "DW_AT_type" not in user.attributes:
        return VOID
    entry = user.get_DIE_from_attribute("DW_AT_type")
    values = {name: attribute.value for name, attribute in entry.attributes.items()}
    size = values.get("DW_AT_byte_size")

    def of(other: DIE, followed: int = 0) -> Shape:
        return from_dwarf(other, pointers_to_follow=pointers_to_follow - followed)

    match entry.tag.removeprefix("DW_TAG_"):
        case "typedef" | "const_type" | "volatile_type" | "restrict_type":
            return of(entry)
        case "pointer_type":
            return Shape("pointer", _POINTER_SIZE, of(entry, 1) if pointers_to_follow else VOID)
        case "enumeration_type":
            return Shape("enum", size)
        case "base_type":
            encodings = {2: "unsigned", 4: "float", 5: "signed", 6: "signed", 7: "unsigned", 8: "unsigned"}
            is_char = values["DW_AT_name"] == b"char"
            return Shape("char" if is_char else encodings[values["DW_AT_encoding"]], size)
        case "array_type":
            element = of(entry)
            size = element.size
            for bounds in (dimension.attributes for dimension in entry.iter_children()):
                # clang gives the count, and gcc the last index.
                size *= (
                    bounds["DW_AT_count"].value
                    if "DW_AT_count" in bounds
                    else bounds["DW_AT_upper_bound"].value + 1
                )
            return Shape("array", size, element)
        case "structure_type" | "union_type":
            members = [
                m for m in entry.iter_children() if m.tag == "DW_TAG_member" and "DW_AT_name" in m.attributes
            ]
            return Shape("struct", size, fields={name_of(m): (_offset(m), of(m)) for m in members})
        case "subroutine_type":
            return Shape(
                "function",
                target=of(entry),
                arguments=[of(p) for p in entry.iter_children() if p.tag == "DW_TAG_formal_parameter"],
            )
    raise ValueError(f"no shape for {entry.tag}")


def name_of(entry: DIE) -> str:
    return entry.attributes["DW_AT_name"].value.decode()


def _offset(member: DIE) -> int:
    location = member.attributes.get("DW_AT_data_member_location")
    return location.value if location else 0  # a union's members have none


def differences(ours: Shape, theirs: Shape, where: str) -> Iterator[str]:
    """Each way in which gpurt's declaration disagrees with the header's."""
    if (ours.kind, theirs.kind) == ("array", "struct") and ours.size == theirs.size:
        return  # a struct that gpurt keeps as plain storage, such as a UUID or a mutex
    # The compiler chooses whether an enum or a plain char is signed.
    either_sign = {ours.kind, theirs.kind} - {"signed", "unsigned"} in ({"enum"}, {"char"})
    if (ours.kind != theirs.kind and not either_sign) or ours.size != theirs.size:
        yield f"{where}: declared as {ours}, but the header has {theirs}"
    if ours.kind != theirs.kind:
        return
    if ours.kind == "pointer" and "void" not in (ours.target.kind, theirs.target.kind):
        yield from differences(ours.target, theirs.target, f"{where}, pointee")
    elif ours.kind == "array":
        yield from differences(ours.target, theirs.target, f"{where}, element")
    elif ours.kind == "struct":
        yield from _field_differences(ours, theirs, where)
    elif ours.kind == "function":
        yield from differences(ours.target, theirs.target, f"{where}, result")
        if len(ours.arguments) != len(theirs.arguments):
            counts = f"{len(ours.arguments)} arguments, but the header has {len(theirs.arguments)}"
            yield f"{where}: declared with {counts}"
        for number, pair in enumerate(zip(ours.arguments, theirs.arguments, strict=False), 1):
            yield from differences(*pair, f"{where}, argument {number}")


def _field_differences(ours: Shape, theirs: Shape, where: str) -> Iterator[str]:
    for name, (offset, shape) in ours.fields.items():
        if name.startswith("_"):  # padding over fields that gpurt does not read
            continue
        if name not in theirs.fields:
            yield f"{where}.{name}: the header has no such field"
            continue
        their_offset, their_shape = theirs.fields[name]
        if offset != their_offset:
            yield f"{where}.{name}: declared at offset {offset}, but the header has {their_offset}"
        yield from differences(shape, their_shape, f"{where}.{name}")
