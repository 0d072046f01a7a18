defmodule Tenon.Native.Type do
  @moduledoc false
  # Element types: Nx's, and StableHLO's predicate and token.

  @type t :: {atom, pos_integer} | :pred | :token

  # The enumerators of tenon/types.h, which never change.
  dtypes = [
    {:pred, 0},
    {{:s, 2}, 1},
    {{:s, 4}, 2},
    {{:s, 8}, 3},
    {{:s, 16}, 4},
    {{:s, 32}, 5},
    {{:s, 64}, 6},
    {{:u, 2}, 7},
    {{:u, 4}, 8},
    {{:u, 8}, 9},
    {{:u, 16}, 10},
    {{:u, 32}, 11},
    {{:u, 64}, 12},
    {{:f8_e4m3fn, 8}, 16},
    {{:f, 8}, 19},
    {{:bf, 16}, 22},
    {{:f, 16}, 23},
    {{:f, 32}, 24},
    {{:f, 64}, 25},
    {{:c, 64}, 26},
    {{:c, 128}, 27},
    {:token, 28}
  ]

  @spec to_dtype(t) :: non_neg_integer
  for {type, dtype} <- dtypes, do: def(to_dtype(unquote(type)), do: unquote(dtype))

  @spec from_dtype(non_neg_integer) :: t
  for {type, dtype} <- dtypes, do: def(from_dtype(unquote(dtype)), do: unquote(type))

  @doc "Nx packs elements that are narrower than a byte, and Tenon gives each a whole one."
  @spec unpack(bitstring, t) :: binary
  def unpack(data, {_, bits}) when bits < 8,
    do: for(<<x::size(^bits) <- data>>, into: "", do: <<x>>)

  def unpack(data, _type), do: data

  @spec pack(binary, t) :: bitstring
  def pack(data, {_, bits}) when bits < 8, do: for(<<x <- data>>, into: "", do: <<x::size(bits)>>)
  def pack(data, _type), do: data
end
