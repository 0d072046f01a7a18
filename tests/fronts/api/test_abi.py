"""Checks our declarations of PJRT against an upstream pjrt_c_api.h, which the variable PJRT_C_API_HEADER names.

The test writes a static assertion for every field that we declare, and has the C compiler check them.
"""

import os
import re
from pathlib import Path

import pytest
from project import SOURCE, compile_c

STRUCTS = {
    "value": "NamedValue",
    "program": "Program",
    "tiled_layout": "Buffer_MemoryLayout_Tiled",
    "strided_layout": "Buffer_MemoryLayout_Strides",
    "layout": "Buffer_MemoryLayout",
    "chunk": "Chunk",
    "sender": "SendCallbackInfo",
    "receiver": "RecvCallbackInfo",
    "get": "KeyValueGetCallback_Args",
    "put": "KeyValuePutCallback_Args",
    "execute_options": "ExecuteOptions",
    "place": "LogicalDeviceIds",
    "error_methods": "Error_FunctionTable",
    "memory_methods": "Memory_FunctionTable",
    "version": "Api_Version",
    "api": "Api",
}
CONSTANTS = {
    "TN_PJRT_MAJOR_VERSION": "API_MAJOR",
    "TN_PJRT_STRING": "NamedValue_kString",
    "TN_PJRT_INTEGER": "NamedValue_kInt64",
    "TN_PJRT_INTEGERS": "NamedValue_kInt64List",
    "TN_PJRT_FLOAT": "NamedValue_kFloat",
    "TN_PJRT_BOOL": "NamedValue_kBool",
    "TN_PJRT_RAW_BUFFER_EXTENSION": "Extension_Type_RawBuffer",
    "TN_PJRT_TILED": "Buffer_MemoryLayout_Type_Tiled",
    "TN_PJRT_STRIDED": "Buffer_MemoryLayout_Type_Strides",
}


def declared_structs():
    """The field names of each struct in abi.h, by its name without the prefix."""
    text = compile_c('#include "fronts/pjrt/abi.h"', "-E", "-P")
    text = re.sub(r"union \{([^{}]*)\};", r"\1", text)
    structs = {}
    for body, name in re.findall(r"typedef struct \{([^{}]*)\} tn_pjrt_(\w+);", text):
        fields = [re.search(r"\(\*(\w+)\)|(\w+)$", line.strip()) for line in body.split(";")]
        structs[name] = [field[1] or field[2] for field in fields if field]
    return structs


def conditions():
    slots = re.findall(
        r"^TN_(?:CALL|QUERY)\((\w+), (\w+),", (SOURCE / "fronts/pjrt/slots.def").read_text(), re.MULTILINE
    )
    upstream = STRUCTS | {f"{handler}_args": f"{slot}_Args" for slot, handler in slots}
    # The RawBuffer extension has a header of its own.
    structs = {name: fields for name, fields in declared_structs().items() if not name.startswith("raw_")}
    assert structs.keys() == upstream.keys()
    for name, fields in structs.items():
        ours, theirs = f"tn_pjrt_{name}", f"PJRT_{upstream[name]}"
        for field in fields:
            other = f"PJRT_{field}" if field[0].isupper() else field
            yield f"offsetof({ours}, {field}) == offsetof({theirs}, {other})"
            yield f"sizeof((({ours} *)0)->{field}) == sizeof((({theirs} *)0)->{other})"
        if name.endswith("_args"):
            yield f"offsetof({ours}, end_of_required) <= {theirs}_STRUCT_SIZE"
    yield "sizeof(tn_pjrt_value) == sizeof(PJRT_NamedValue)"  # they come in arrays
    yield "TN_PJRT_MINOR_VERSION < PJRT_API_MINOR || sizeof(tn_pjrt_api) == sizeof(PJRT_Api)"
    for ours, theirs in CONSTANTS.items():
        yield f"(int){ours} == (int)PJRT_{theirs}"
    for status in re.findall(r"case TN_(\w+):", (SOURCE / "base/status.c").read_text()):
        yield f"(int)TN_{status} == (int)PJRT_Error_Code_{status}"
    for name, number in re.findall(r", +(\w+), +(\d+),", (SOURCE / "fronts/pjrt/element_types.def").read_text()):
        yield f"PJRT_Buffer_Type_{name} == {number}"


def test_layouts_match_the_upstream_header():
    header = os.environ.get("PJRT_C_API_HEADER")
    if not header:
        pytest.skip("set PJRT_C_API_HEADER to the path of a pjrt_c_api.h, of version 0.114 or later")
    assertions = [f'_Static_assert({condition}, "{condition}");' for condition in conditions()]
    assert len(assertions) > 1000
    compile_c(
        "\n".join([f'#include "{Path(header).resolve()}"', '#include "fronts/pjrt/abi.h"', *assertions]),
        "-fsyntax-only",
    )
