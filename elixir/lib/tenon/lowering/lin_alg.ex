defmodule Tenon.Lowering.LinAlg do
  @moduledoc false
  # Matmuls, convolutions, FFTs and factorisations. Nx writes its SVD, solve, inverse and
  # determinant in terms of these.

  import Tenon.Lowering.Ops

  alias Nx.Block.LinAlg, as: Block
  alias Tenon.Lowering.{Ops, Reduction}
  alias Tenon.Native.Builder

  @spec ops :: [atom]
  def ops, do: ~w(dot conv fft ifft triangular_solve)a

  @spec lower(atom, list, Builder.array(), Ops.context()) :: Builder.Value.t()
  def lower(:dot, [x, x_axes, x_batch, y, y_axes, y_batch], {type, _} = out, context) do
    op("dot_general", [convert(x, type), convert(y, type)],
      dot_dimension_numbers:
        {:dot,
         lhs_batching_dimensions: x_batch,
         rhs_batching_dimensions: y_batch,
         lhs_contracting_dimensions: x_axes,
         rhs_contracting_dimensions: y_axes},
      precision_config: precision(context),
      results: [out]
    )
  end

  def lower(:conv, [x, kernel, opts], {type, _} = out, context) do
    input = layout(opts[:input_permutation], ~w(b f))
    filter = layout(opts[:kernel_permutation], ~w(o i))
    output = layout(opts[:output_permutation], ~w(b f))

    op("convolution", [convert(x, type), convert(kernel, type)],
      dimension_numbers: "#stablehlo.conv<#{input}x#{filter}->#{output}>",
      window_strides: opts[:strides],
      padding: padding(opts[:padding]),
      lhs_dilation: opts[:input_dilation],
      rhs_dilation: opts[:kernel_dilation],
      feature_group_count: opts[:feature_group_size],
      batch_group_count: opts[:batch_group_size],
      precision_config: precision(context),
      results: [out]
    )
  end

  def lower(op, [x, opts], {type, shape}, _) when op in [:fft, :ifft] do
    signals = x |> convert(type) |> resize(shape) |> swap_last(opts[:axis])
    kind = {:fft_type, String.upcase("#{op}")}
    spectra = op("fft", [signals], fft_type: kind, fft_length: [opts[:length]])
    parts = for part <- ~w(real imag), do: flush(op(part, [spectra]), opts[:eps])
    "complex" |> op(parts) |> swap_last(opts[:axis])
  end

  def lower(:triangular_solve, [a, b, opts], {type, shape}, _) do
    a = convert(a, type)
    a = if opts[:transform_a] == :conjugate, do: op("chlo.conj", [a]), else: a
    vector_axis = if opts[:left_side], do: -1, else: -2
    b = if rank(b) < rank(a), do: reshape(b, List.insert_at(b.shape, vector_axis, 1)), else: b
    transpose = if opts[:transform_a] == :transpose, do: "TRANSPOSE", else: "NO_TRANSPOSE"

    "triangular_solve"
    |> op([a, convert(b, type)],
      left_side: opts[:left_side],
      lower: opts[:lower],
      unit_diagonal: false,
      transpose_a: {:transpose, transpose}
    )
    |> reshape(shape)
  end

  @doc "The results of one of Nx's blocks, or `nil` if it has no rule here."
  @spec block(struct, [Builder.Value.t()], [Builder.array()]) :: [Builder.Value.t()] | nil
  def block(%Block.Cholesky{}, [a], _outs) do
    [triangle(op("cholesky", [inexact(a)], lower: true), "GE")]
  end

  def block(%Block.QR{eps: eps}, [a], [{_, q_shape}, {_, r_shape}]) do
    a = inexact(a)
    {batch, [m, n]} = Enum.split(a.shape, -2)
    [packed, factors] = call("Qr", [a], [array(a), {a.type, batch ++ [min(m, n)]}])
    reflectors = [resize(packed, q_shape), factors]
    [q] = call("ProductOfElementaryHouseholderReflectors", reflectors, [{a.type, q_shape}])
    [flush(q, eps), packed |> resize(r_shape) |> triangle("LE") |> flush(eps)]
  end

  # Row j of L U is row order[j] of the matrix, so P has its ones at [order[j], j].
  def block(%Block.LU{}, [a], _outs) do
    %{builder: builder, shape: shape} = a = inexact(a)
    rows = {{:s, 32}, Enum.drop(shape, -1)}
    [packed, _pivots, order] = call("LuDecomposition", [a], [array(a), rows, rows])
    p = compare(iota(builder, {{:s, 32}, shape}, rank(a) - 2), "EQ", for_columns(order, a))
    l = select(row_to_column(builder, shape, "EQ"), scalar_like(a, 1), triangle(packed, "GT"))
    [p, l, triangle(packed, "LE")]
  end

  # Nx puts the eigenvalues of the largest magnitude first. Its SVD and pseudo-inverse rely on those
  # that are only rounding error being zero.
  def block(%Block.Eigh{}, [a], _outs) do
    a = inexact(a)
    row = {Nx.Type.to_real(a.type), Enum.drop(a.shape, -1)}
    [vectors, values] = call("Eigh", [a], [array(a), row], backend_config: ~s("1,1,0,0"))
    sizes = op("abs", [values])
    [_, values] = Reduction.sort([sizes, values], rank(a) - 2, :desc)
    [_, vectors] = Reduction.sort([for_columns(sizes, a), vectors], rank(a) - 1, :desc)
    epsilon = Nx.Constants.epsilon(values.type, backend: Nx.BinaryBackend) |> Nx.to_number()
    largest = op("abs", [resize(values, List.replace_at(values.shape, -1, 1))])
    [flush(values, op("multiply", [largest, scalar_like(largest, 4 * epsilon)])), vectors]
  end

  def block(_struct, _operands, _outs), do: nil

  defp call(target, [%{builder: builder} | _] = operands, results, opts \\ []) do
    opts = [call_target_name: inspect(target), results: results] ++ opts
    Builder.ops(builder, "custom_call", operands, opts)
  end

  defp inexact(x), do: convert(x, Nx.Type.to_floating(x.type))

  # Gives each column of the matrices its element of a vector.
  defp for_columns(vector, a), do: broadcast(vector, a.shape, List.delete_at(axes(a), -2))

  defp triangle(x, direction) do
    select(row_to_column(x.builder, x.shape, direction), x, scalar_like(x, 0))
  end

  # Anything this small becomes zero, as the option `:eps` asks.
  defp flush(x, eps) when is_number(eps),
    do: flush(x, scalar(x.builder, eps, Nx.Type.to_real(x.type)))

  defp flush(x, eps) do
    select(compare(op("abs", [x]), "LE", eps), scalar_like(x, 0), x)
  end

  defp precision(context) do
    each = "#stablehlo<precision #{String.upcase("#{context.precision}")}>"
    "[#{each}, #{each}]"
  end

  # A permutation has the axes of the two labels, and then the spatial ones.
  defp layout(permutation, labels) do
    labels = labels ++ Enum.to_list(0..(length(permutation) - 3)//1)
    "[#{permutation |> Enum.zip(labels) |> Enum.sort() |> Enum.map_join(", ", &elem(&1, 1))}]"
  end
end
