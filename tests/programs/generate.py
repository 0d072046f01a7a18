"""Writes the other forms of the programs in this folder, as MLIR itself prints and serializes them. Needs JAX."""

from pathlib import Path

from jax._src.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

# StableHLO 0.9 uses bytecode version 0, 0.14 version 4, and the others version 6.
VERSIONS = {
    "arrays": ["0.9.0", "0.14.0", "1.0.0", "1.13.0"],
    "regions": ["0.9.0", "0.14.0", "1.0.0", "1.13.0"],
    "extensions": ["1.13.0"],
    "located": ["1.13.0"],
}


def main() -> None:
    folder = Path(__file__).parent
    for name, versions in VERSIONS.items():
        text = (folder / f"{name}.mlir").read_text()
        with make_ir_context():
            generic = ir.Module.parse(text).operation.get_asm(print_generic_op_form=True, enable_debug_info=True)
            (folder / "generated" / f"{name}.mlir").write_text(generic)
            for version in versions:
                artifact = stablehlo.serialize_portable_artifact(ir.Module.parse(text), version, True)
                (folder / "generated" / f"{name}-{version}.mlirbc").write_bytes(artifact)


if __name__ == "__main__":
    main()
