defmodule Tenon.Lowering.Ops do
  @moduledoc false
  # StableHLO's ops as functions of values, for the rules to use.

  alias Tenon.Native.{Builder, Type}
  alias Tenon.Native.Builder.Value

  @typedoc "What a rule is told beside its op's arguments and its result's type."
  @type context :: %{builder: Builder.t(), precision: :default | :high | :highest}

  @type scalar :: number | Complex.t() | :infinity | :neg_infinity | :nan

  @spec op(String.t(), [Value.t(), ...], keyword) :: Value.t()
  defdelegate op(name, operands, opts \\ []), to: Builder

  @spec array(Value.t() | Nx.Tensor.t()) :: Builder.array()
  def array(%Value{type: type, shape: shape}), do: {type, shape}
  def array(%Nx.Tensor{} = tensor), do: {tensor.type, Tuple.to_list(Nx.devectorize(tensor).shape)}

  @spec rank(Value.t()) :: non_neg_integer
  def rank(x), do: length(x.shape)

  @spec axes(Value.t()) :: [non_neg_integer]
  def axes(x), do: Enum.to_list(0..(rank(x) - 1)//1)

  @spec scalar(Builder.t(), scalar, Type.t()) :: Value.t()
  def scalar(builder, number, :pred), do: Builder.constant(builder, {:pred, []}, <<number>>)

  def scalar(builder, number, type) do
    tensor = Nx.BinaryBackend.constant(%Nx.Tensor{type: type, shape: {}, names: []}, number, [])
    Builder.constant(builder, {type, []}, Nx.to_binary(tensor))
  end

  @doc "A scalar of the value's type."
  @spec scalar_like(Value.t(), scalar) :: Value.t()
  def scalar_like(x, number), do: scalar(x.builder, number, x.type)

  @spec iota(Builder.t(), Builder.array(), non_neg_integer) :: Value.t()
  def iota(builder, array, axis) do
    hd(Builder.ops(builder, "iota", [], iota_dimension: axis, results: [array]))
  end

  @spec convert(Value.t(), Type.t()) :: Value.t()
  def convert(%Value{type: type} = x, type), do: x
  def convert(x, type), do: op("convert", [x], results: [{type, nil}])

  @spec truth(Value.t()) :: Value.t()
  def truth(%Value{type: :pred} = x), do: x
  def truth(x), do: compare(x, "NE", scalar_like(x, 0))

  @spec compare(Value.t(), String.t(), Value.t(), keyword) :: Value.t()
  def compare(x, direction, y, opts \\ []) do
    op("compare", [x, y], [comparison_direction: {:comparison_direction, direction}] ++ opts)
  end

  @spec nan?(Value.t()) :: Value.t()
  def nan?(x), do: compare(x, "NE", x)

  @spec select(Value.t(), Value.t(), Value.t()) :: Value.t()
  def select(predicate, on_true, on_false), do: op("select", [predicate, on_true, on_false])

  @doc "By default, the value's axes become the last ones."
  @spec broadcast(Value.t(), [integer], [integer] | nil) :: Value.t()
  def broadcast(x, shape, axes \\ nil)
  def broadcast(%Value{shape: shape} = x, shape, nil), do: x

  def broadcast(x, shape, axes) do
    axes = axes || Enum.map(axes(x), &(&1 + length(shape) - rank(x)))
    op("broadcast_in_dim", [x], broadcast_dimensions: axes, results: [{x.type, shape}])
  end

  @spec reshape(Value.t(), [integer]) :: Value.t()
  def reshape(%Value{shape: shape} = x, shape), do: x
  def reshape(x, shape), do: op("reshape", [x], results: [{x.type, shape}])

  @spec transpose(Value.t(), [integer]) :: Value.t()
  def transpose(x, order),
    do: if(order == axes(x), do: x, else: op("transpose", [x], permutation: order))

  @doc "Exchanges an axis with the last one."
  @spec swap_last(Value.t(), integer) :: Value.t()
  def swap_last(x, axis) do
    transpose(x, x |> axes() |> List.replace_at(axis, rank(x) - 1) |> List.replace_at(-1, axis))
  end

  @spec slice(Value.t(), [integer], [integer], [integer]) :: Value.t()
  def slice(x, starts, lengths, strides) do
    limits = Enum.zip_with(starts, lengths, &+/2)
    op("slice", [x], start_indices: starts, limit_indices: limits, strides: strides)
  end

  @spec dynamic_slice(Value.t(), [Value.t()], [integer], [integer]) :: Value.t()
  def dynamic_slice(x, starts, lengths, strides) do
    "dynamic_slice"
    |> op([x | starts], slice_sizes: lengths)
    |> slice(Enum.map(starts, fn _ -> 0 end), lengths, strides)
  end

  @doc "Cuts each axis to its new size, or pads it with zeros at the end."
  @spec resize(Value.t(), [integer]) :: Value.t()
  def resize(%Value{shape: shape} = x, shape), do: x

  def resize(x, shape) do
    pad(x, scalar_like(x, 0), Enum.zip_with(shape, x.shape, &{0, &1 - &2, 0}))
  end

  @spec pad(Value.t(), Value.t(), [{integer, integer, integer}]) :: Value.t()
  def pad(x, filler, config) do
    op("pad", [x, filler],
      edge_padding_low: Enum.map(config, &elem(&1, 0)),
      edge_padding_high: Enum.map(config, &elem(&1, 1)),
      interior_padding: Enum.map(config, &elem(&1, 2))
    )
  end

  @doc "The attribute for the padding of a window."
  @spec padding([{integer, integer}]) :: String.t()
  def padding([]), do: "dense<> : tensor<0x2xi64>"

  def padding(pairs) do
    rows = Enum.map_join(pairs, ", ", fn {low, high} -> "[#{low}, #{high}]" end)
    "dense<[#{rows}]> : tensor<#{length(pairs)}x2xi64>"
  end

  @doc "A region that applies one op to two scalars."
  @spec combiner(String.t(), Type.t()) :: Builder.t()
  def combiner(name, type), do: Builder.region([{type, []}, {type, []}], &op(name, &1))

  @doc "Compares each element's row in its matrix with its column."
  @spec row_to_column(Builder.t(), [integer], String.t()) :: Value.t()
  def row_to_column(builder, shape, direction) do
    [row, column] = for back <- [2, 1], do: iota(builder, {{:s, 32}, shape}, length(shape) - back)
    compare(row, direction, column)
  end
end
