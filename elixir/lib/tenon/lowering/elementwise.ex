defmodule Tenon.Lowering.Elementwise do
  @moduledoc false
  # Ops on each element. Nx promotes types and StableHLO does not, so operands are converted first.

  import Tenon.Lowering.Ops

  alias Tenon.Lowering.Ops
  alias Tenon.Native.Builder

  same = ~w(add subtract multiply divide remainder atan2 negate sign floor ceil)a
  same = same ++ ~w(log sqrt rsqrt cbrt tan tanh)a
  special = ~w(acos asin atan cosh sinh acosh asinh atanh erf erfc erf_inv)a

  # These work in the result's type.
  @plain Map.new(
           Enum.map(same, &{&1, "#{&1}"}) ++
             Enum.map(special, &{&1, "chlo.#{&1}"}) ++
             [
               pow: "power",
               quotient: "divide",
               min: "minimum",
               max: "maximum",
               exp: "exponential",
               expm1: "exponential_minus_one",
               log1p: "log_plus_one",
               sigmoid: "logistic",
               sin: "sine",
               cos: "cosine",
               round: "round_nearest_afz",
               bitwise_and: "and",
               bitwise_or: "or",
               bitwise_xor: "xor",
               bitwise_not: "not",
               left_shift: "shift_left",
               population_count: "popcnt",
               count_leading_zeros: "count_leading_zeros"
             ]
         )

  @comparisons %{
    equal: "EQ",
    not_equal: "NE",
    less: "LT",
    less_equal: "LE",
    greater: "GT",
    greater_equal: "GE"
  }

  @logical %{logical_and: "and", logical_or: "or", logical_xor: "xor"}

  @spec ops :: [atom]
  def ops do
    Enum.flat_map([@plain, @comparisons, @logical], &Map.keys/1) ++
      ~w(right_shift abs real imag conjugate is_nan is_infinity as_type bitcast select clip)a
  end

  @spec lower(atom, list, Builder.array(), Ops.context()) :: Builder.Value.t()
  def lower(op, args, {type, shape}, _context), do: op |> rule(args, type) |> broadcast(shape)

  defp rule(op, args, type) when is_map_key(@plain, op), do: promoted(@plain[op], args, type)

  defp rule(op, args, _type) when is_map_key(@logical, op) do
    op(@logical[op], Enum.map(args, &truth/1))
  end

  defp rule(op, [x, y], _type) when is_map_key(@comparisons, op) do
    compare_exactly(x, @comparisons[op], y)
  end

  defp rule(:right_shift, args, {:s, _} = type),
    do: promoted("shift_right_arithmetic", args, type)

  defp rule(:right_shift, args, type), do: promoted("shift_right_logical", args, type)
  defp rule(op, [x], _type) when op in [:abs, :real, :imag], do: op("#{op}", [x])
  defp rule(:conjugate, [x], type), do: op("chlo.conj", [convert(x, type)])
  defp rule(:is_nan, [x], _type), do: nan?(x)

  defp rule(:is_infinity, [%{type: {:c, _}} = x], _type) do
    op("or", for(part <- ~w(real imag), do: op("chlo.is_inf", [op(part, [x])])))
  end

  defp rule(:is_infinity, [x], _type) do
    if Nx.Type.integer?(x.type), do: scalar(x.builder, 0, :pred), else: op("chlo.is_inf", [x])
  end

  defp rule(:as_type, [x], type), do: convert(x, type)
  defp rule(:bitcast, [x], type), do: op("bitcast_convert", [x], results: [{type, x.shape}])

  defp rule(:select, [predicate, on_true, on_false], type) do
    select(truth(predicate), convert(on_true, type), convert(on_false, type))
  end

  defp rule(:clip, [x, low, high], type), do: promoted("clamp", [low, x, high], type)

  defp promoted(name, args, type), do: op(name, Enum.map(args, &convert(&1, type)))

  # No type holds both a u64 and a negative number. If one is negative, any u64 compares as 0 does.
  defp compare_exactly(%{type: {:s, _}} = x, direction, %{type: {:u, 64}} = y) do
    zero = scalar_like(x, 0)
    unsigned = compare(convert(x, y.type), direction, y)
    select(compare(x, "LT", zero), compare(x, direction, zero), unsigned)
  end

  defp compare_exactly(%{type: {:u, 64}} = x, direction, %{type: {:s, _}} = y) do
    mirrored = %{"LT" => "GT", "LE" => "GE", "GT" => "LT", "GE" => "LE"}
    compare_exactly(y, Map.get(mirrored, direction, direction), x)
  end

  defp compare_exactly(x, direction, y) do
    type = Nx.Type.merge(x.type, y.type)
    compare(convert(x, type), direction, convert(y, type))
  end
end
