defmodule Tenon.Native.Builder do
  @moduledoc false
  # Writes a StableHLO function, or a region of an op. Only the process that made it may use it.

  alias Tenon.Native.{NIF, Type}

  defmodule Value do
    @moduledoc false
    defstruct [:builder, :id, :type, :shape]

    @type t :: %__MODULE__{builder: reference, id: integer, type: Type.t(), shape: [integer]}
  end

  @type t :: reference

  @typedoc "With a shape of `nil`, the builder works it out."
  @type array :: {Type.t(), [integer] | nil}

  @spec new :: t
  defdelegate new, to: NIF, as: :builder

  @spec parameter(t, array) :: Value.t()
  def parameter(builder, array), do: builder |> NIF.parameter(encode(array)) |> one(builder)

  @spec constant(t, array, bitstring) :: Value.t()
  def constant(builder, {type, _shape} = array, data) do
    builder |> NIF.constant(encode(array), Type.unpack(data, type)) |> one(builder)
  end

  @doc """
  Adds an op, and returns its results. Options other than these two are its attributes:

    * `:regions` - finished builders
    * `:results` - the type of each, or how many there are; 1 by default

  An attribute is a boolean, an integer, a list of integers, MLIR's text, an enumerator such as
  `{:fft_type, "FFT"}`, or a struct such as `{:dot, lhs_contracting_dimensions: [1]}`.
  """
  @spec ops(t, String.t(), [Value.t()], keyword) :: [Value.t()]
  def ops(builder, name, operands, opts \\ []) do
    {regions, opts} = Keyword.pop(opts, :regions, [])
    {results, attributes} = Keyword.pop(opts, :results, 1)
    results = if is_list(results), do: Enum.map(results, &encode/1), else: results

    builder
    |> NIF.op(name, ids(builder, operands), fields(attributes, &attribute/1), regions, results)
    |> Enum.map(&decode(&1, builder))
  end

  @doc "The same, for an op with operands and one result."
  @spec op(String.t(), [Value.t(), ...], keyword) :: Value.t()
  def op(name, [%Value{builder: builder} | _] = operands, opts \\ []) do
    [result] = ops(builder, name, operands, opts)
    result
  end

  @doc "Returns the program's text."
  @spec finish(t, [Value.t()]) :: String.t()
  def finish(builder, results), do: NIF.finish(builder, ids(builder, results))

  @doc "A finished builder, whose results `fun` makes from its parameters."
  @spec region([array], ([Value.t()] -> Value.t() | [Value.t()])) :: t
  def region(arrays, fun) do
    builder = new()
    finish(builder, arrays |> Enum.map(&parameter(builder, &1)) |> fun.() |> List.wrap())
    builder
  end

  defp ids(builder, values), do: Enum.map(values, fn %Value{builder: ^builder, id: id} -> id end)

  defp encode({type, shape}), do: {Type.to_dtype(type), shape}

  defp one([value], builder), do: decode(value, builder)

  defp decode({id, dtype, shape}, builder) do
    %Value{builder: builder, id: id, type: Type.from_dtype(dtype), shape: shape}
  end

  defp fields(pairs, format) do
    Enum.map_join(pairs, ", ", fn {name, value} -> "#{name} = #{format.(value)}" end)
  end

  defp attribute(text) when is_binary(text) or is_boolean(text), do: text
  defp attribute(number) when is_integer(number), do: "#{number} : i64"
  defp attribute([]), do: "array<i64>"
  defp attribute(list) when is_list(list), do: "array<i64: #{Enum.join(list, ", ")}>"
  defp attribute({enum, name}) when is_binary(name), do: "#stablehlo<#{enum} #{name}>"
  defp attribute({struct, pairs}), do: "#stablehlo.#{struct}<#{fields(pairs, &field/1)}>"

  defp field(list) when is_list(list), do: "[#{Enum.join(list, ", ")}]"
  defp field(number), do: number
end
