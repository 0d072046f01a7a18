"""SmolLM2 answers a question, with its weights in 32, 16 or 8 bits. The whole answer is one compiled loop."""

import common
import jax
import llama


def main() -> None:
    parser = llama.make_parser(__doc__)
    parser.add_argument("question", nargs="?", default="What does a compiler do?")
    parser.add_argument("--tokens", type=int, default=60, help="the most that an answer has (default: %(default)s)")
    arguments = llama.parse(parser)
    if arguments.tokens < 1:
        parser.error("--tokens must be at least 1")
    common.require_tenon()
    model, weights, vocabulary = llama.load(arguments.model, arguments.dtype, arguments.int8)
    print(f"The weights take {sum(array.nbytes for array in jax.tree.leaves(weights)) / 2**20:.0f} MiB.")
    inputs = weights, vocabulary.ask(arguments.question), arguments.tokens

    tokens = common.on_tenon(lambda: model.generate(*inputs))
    print(vocabulary.decode(tokens))
    if arguments.check:
        common.check_equal("tokens", tokens, common.on_xla(lambda: model.generate(*inputs)))


if __name__ == "__main__":
    main()
