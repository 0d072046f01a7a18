"""Gets CHLO's special functions to the plugin whole.

jaxlib expands them before a plugin sees the program, into formulas that lose digits near zeros and in tails, and the
side of a branch cut. So each becomes a composite, which the plugin knows by name. Its decomposition is the function
itself, so an exported program still runs anywhere.
"""

from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import chlo

# Each is the name of a primitive of lax and of an op of CHLO.
NAMES = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh"),
    *("bessel_i1e", "digamma", "erf_inv", "erfc", "lgamma", "polygamma", "zeta"),
)


def emit(name: str, module_context: Any, *operands: Any) -> Any:
    """Adds the function of these operands, which have one type, to the module that JAX is lowering."""
    op, tensor = getattr(chlo, name), operands[0].type
    if not ir.RankedTensorType(tensor).has_static_shape:
        return op(*operands)
    # The ops are built by name, since the parameters of their constructors change with jaxlib's version.
    full_name, types = ir.StringAttr.get(f"chlo.{name}"), [tensor] * len(operands)
    signature: dict[str, Any] = {
        "sym_name": full_name,
        "sym_visibility": ir.StringAttr.get("private"),
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(types, [tensor])),
    }
    with ir.InsertionPoint(module_context.module.body):
        decomposition = ir.Operation.create("func.func", attributes=signature, regions=1)
    body = decomposition.regions[0].blocks.append(*types)
    with ir.InsertionPoint(body):
        ir.Operation.create("func.return", operands=[op(*body.arguments)])
    symbol = ir.FlatSymbolRefAttr.get(module_context.symbol_table.insert(decomposition).value)
    attributes: dict[str, Any] = {"name": full_name, "decomposition": symbol}
    return ir.Operation.create("stablehlo.composite", [tensor], operands, attributes).result
