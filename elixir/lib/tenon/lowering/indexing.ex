defmodule Tenon.Lowering.Indexing do
  @moduledoc false
  # Ops that count, move or pick elements. An index out of range is clamped where it reads, and
  # dropped where it scatters.

  import Tenon.Lowering.Ops

  alias Tenon.Lowering.Ops
  alias Tenon.Native.Builder

  @spec ops :: [atom]
  def ops do
    ~w(iota eye reshape squeeze broadcast transpose reverse pad concatenate stack)a ++
      ~w(slice put_slice gather indexed_add indexed_put)a
  end

  @spec lower(atom, list, Builder.array(), Ops.context()) :: Builder.Value.t()
  def lower(:iota, [nil], {type, shape}, context) do
    context.builder |> iota({type, [Enum.product(shape)]}, 0) |> reshape(shape)
  end

  def lower(:iota, [axis], out, context), do: iota(context.builder, out, axis)

  def lower(:eye, [], {type, shape}, context) do
    context.builder |> row_to_column(shape, "EQ") |> convert(type)
  end

  def lower(op, [x | _], {_, shape}, _) when op in [:reshape, :squeeze], do: reshape(x, shape)
  def lower(:broadcast, [x, _shape, axes], {_, shape}, _), do: broadcast(x, shape, axes)
  def lower(:transpose, [x, axes], _out, _), do: transpose(x, axes)
  def lower(:reverse, [x, axes], _out, _), do: op("reverse", [x], dimensions: axes)

  def lower(:pad, [x, filler, config], {type, _}, _) do
    pad(convert(x, type), convert(filler, type), config)
  end

  def lower(:concatenate, [parts, axis], {type, _}, _) do
    op("concatenate", Enum.map(parts, &convert(&1, type)), dimension: axis)
  end

  def lower(:stack, [parts, axis], out, context) do
    parts = Enum.map(parts, &reshape(&1, List.insert_at(&1.shape, axis, 1)))
    lower(:concatenate, [parts, axis], out, context)
  end

  def lower(:slice, [x, starts, lengths, strides], _out, _) do
    if Enum.all?(starts, &is_integer/1) do
      lasts = Enum.zip_with(x.shape, lengths, &-/2)
      slice(x, Enum.zip_with(starts, lasts, &(&1 |> min(&2) |> max(0))), lengths, strides)
    else
      dynamic_slice(x, indices(starts, x), lengths, strides)
    end
  end

  def lower(:put_slice, [x, starts, part], {type, _}, _) do
    op("dynamic_update_slice", [convert(x, type), convert(part, type) | indices(starts, x)])
  end

  def lower(:gather, [x, indices, opts], {_, shape} = out, _) do
    axes = opts[:axes]
    vector_axis = rank(indices) - 1

    op("gather", [x, indices],
      dimension_numbers:
        {:gather,
         offset_dims: Enum.to_list(vector_axis..(length(shape) - 1)//1),
         collapsed_slice_dims: Enum.sort(axes),
         start_index_map: axes,
         index_vector_dim: vector_axis},
      slice_sizes: Enum.with_index(x.shape, &if(&2 in axes, do: 1, else: &1)),
      results: [out]
    )
  end

  def lower(:indexed_add, args, {type, _}, _), do: scatter(args, type, combiner("add", type))

  def lower(:indexed_put, args, {type, _}, _) do
    scatter(args, type, Builder.region([{type, []}, {type, []}], &List.last/1))
  end

  # StableHLO wants the starts to share a type.
  defp indices(starts, x) do
    type = Enum.reduce(for(%{type: type} <- starts, do: type), {:s, 32}, &Nx.Type.merge/2)
    type = if Enum.all?(x.shape, &(&1 < 2 ** 31)), do: type, else: {:s, 64}

    for start <- starts,
        do: if(is_integer(start), do: scalar(x.builder, start, type), else: convert(start, type))
  end

  # Nx flattens the updates of a vectorized tensor, so they are given their shape again.
  defp scatter([x, %{shape: [count, _]} = indices, updates, opts], type, region) do
    axes = opts[:axes]
    window = for {size, axis} <- Enum.with_index(x.shape), axis not in axes, do: size
    updates = if rank(updates) == 1, do: reshape(updates, [count | window]), else: updates

    op("scatter", [convert(x, type), indices, convert(updates, type)],
      scatter_dimension_numbers:
        {:scatter,
         update_window_dims: tl(axes(updates)),
         inserted_window_dims: Enum.sort(axes),
         scatter_dims_to_operand_dims: axes,
         index_vector_dim: 1},
      regions: [region]
    )
  end
end
