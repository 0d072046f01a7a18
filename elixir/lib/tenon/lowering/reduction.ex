defmodule Tenon.Lowering.Reduction do
  @moduledoc false
  # Ops that combine or order elements: reductions, windows, scans and sorts.

  import Tenon.Lowering.Ops

  alias Nx.Block
  alias Tenon.Lowering.Ops
  alias Tenon.Native.Builder

  @reductions %{sum: "add", product: "multiply", reduce_max: "maximum", reduce_min: "minimum"}

  @windows %{
    window_sum: "add",
    window_product: "multiply",
    window_max: "maximum",
    window_min: "minimum"
  }

  @scans %{
    Block.CumulativeSum => "add",
    Block.CumulativeProduct => "multiply",
    Block.CumulativeMax => "maximum",
    Block.CumulativeMin => "minimum"
  }

  @spec ops :: [atom]
  def ops do
    Map.keys(@reductions) ++
      Map.keys(@windows) ++
      ~w(all any reduce argmax argmin window_reduce window_scatter_max window_scatter_min)a ++
      ~w(sort argsort)a
  end

  @spec lower(atom, list, Builder.array(), Ops.context()) :: Builder.Value.t()
  def lower(op, [x, opts], {type, shape}, _) when is_map_key(@reductions, op) do
    x |> convert(type) |> reduce(@reductions[op], opts[:axes]) |> reshape(shape)
  end

  def lower(op, [x, opts], {_, shape}, _) when op in [:all, :any] do
    x |> truth() |> reduce(if(op == :all, do: "and", else: "or"), opts[:axes]) |> reshape(shape)
  end

  def lower(:reduce, [x, initial, opts, region], {type, shape}, _) do
    x |> convert(type) |> reduce(convert(initial, type), region, opts[:axes]) |> reshape(shape)
  end

  def lower(op, [x, opts], {type, shape}, _) when op in [:argmax, :argmin] do
    {x, axis} =
      if opts[:axis], do: {x, opts[:axis]}, else: {reshape(x, [Enum.product(x.shape)]), 0}

    {name, better} = if op == :argmax, do: {"maximum", "GT"}, else: {"minimum", "LT"}
    places = places(x, axis)

    region =
      search(x.type, places.type, better, if(opts[:tie_break] == :high, do: "GT", else: "LT"))

    operands = [x, places, identity(name, x), scalar_like(places, 0)]

    [_, found] =
      Builder.ops(x.builder, "reduce", operands,
        dimensions: [axis],
        regions: [region],
        results: 2
      )

    found |> convert(type) |> reshape(shape)
  end

  def lower(op, [x, window, opts], {type, _}, _) when is_map_key(@windows, op) do
    x |> convert(type) |> reduce_window(@windows[op], Tuple.to_list(window), opts)
  end

  # Nx does not ask this function to be associative, so a loop takes a window's elements in order.
  def lower(:window_reduce, [x, initial, window, opts, region], {type, shape}, _) do
    initial = convert(initial, type)
    x = pad(convert(x, type), initial, for({low, high} <- opts[:padding], do: {low, high, 0}))
    state = [scalar(x.builder, 0, {:s, 64}), broadcast(initial, shape), x]
    arrays = Enum.map(state, &array/1)
    count = Tuple.product(window)
    condition = Builder.region(arrays, fn [i | _] -> compare(i, "LT", scalar_like(i, count)) end)

    body =
      Builder.region(arrays, fn [i, acc, x] ->
        elements = window_elements(x, i, Tuple.to_list(window), shape, opts)
        acc = op("map", [elements, acc], dimensions: axes(x), regions: [region])
        [op("add", [i, scalar_like(i, 1)]), acc, x]
      end)

    x.builder
    |> Builder.ops("while", state, regions: [condition, body], results: arrays)
    |> Enum.at(1)
  end

  def lower(op, [x, source, initial, window, opts], {type, _}, _)
      when op in [:window_scatter_max, :window_scatter_min] do
    keeps = if op == :window_scatter_max, do: "GT", else: "LT"
    choice = Builder.region([{type, []}, {type, []}], fn [x, y] -> compare(x, keeps, y) end)

    op("select_and_scatter", Enum.map([x, source, initial], &convert(&1, type)),
      window_dimensions: Tuple.to_list(window),
      window_strides: opts[:strides],
      padding: padding(opts[:padding]),
      regions: [choice, combiner("add", type)]
    )
  end

  def lower(:sort, [x, opts], _out, _), do: hd(sort([x], opts[:axis], opts[:direction]))

  def lower(:argsort, [x, opts], {type, _}, _) do
    [_, order] = sort([x, places(x, opts[:axis])], opts[:axis], opts[:direction])
    convert(order, type)
  end

  @doc "The results of one of Nx's blocks, or `nil` if it has no rule here."
  @spec block(struct, [Builder.Value.t()], [Builder.array()]) :: [Builder.Value.t()] | nil
  def block(%module{axis: axis, reverse: reverse?}, [x], _outs) when is_map_key(@scans, module) do
    window = Enum.with_index(x.shape, &if(&2 == axis, do: &1, else: 1))
    padding = Enum.map(window, &if(reverse?, do: {0, &1 - 1}, else: {&1 - 1, 0}))
    ones = Enum.map(window, fn _ -> 1 end)

    [
      reduce_window(x, @scans[module], window,
        padding: padding,
        strides: ones,
        window_dilations: ones
      )
    ]
  end

  def block(%Block.TopK{k: k}, [x], _outs) do
    Builder.ops(x.builder, "chlo.top_k", [positive_nans(x)], k: k, results: 2)
  end

  def block(_struct, _operands, _outs), do: nil

  @doc "Sorts stably by the first value, with NaN as the largest, and moves the others with it."
  @spec sort([Builder.Value.t(), ...], non_neg_integer, :asc | :desc) :: [Builder.Value.t()]
  def sort([keys | _] = values, axis, direction) do
    before = if direction == :asc, do: "LT", else: "GT"

    region =
      Builder.region(Enum.flat_map(values, &[{&1.type, []}, {&1.type, []}]), fn [x, y | _] ->
        if Nx.Type.integer?(keys.type) do
          compare(x, before, y)
        else
          compare(sort_key(x), before, sort_key(y),
            compare_type: {:comparison_type, "TOTALORDER"}
          )
        end
      end)

    opts = [dimension: axis, is_stable: true, regions: [region], results: length(values)]
    Builder.ops(keys.builder, "sort", values, opts)
  end

  defp sort_key(x) do
    zero = scalar_like(x, 0)
    positive_nans(select(compare(x, "EQ", zero), zero, x))
  end

  defp positive_nans(x) do
    if Nx.Type.integer?(x.type), do: x, else: select(nan?(x), scalar_like(x, :nan), x)
  end

  defp places(x, axis) do
    bits = if Enum.at(x.shape, axis) < 2 ** 31, do: 32, else: 64
    iota(x.builder, {{:s, bits}, x.shape}, axis)
  end

  # Keeps the better value and its place. A NaN is better than any number.
  defp search(type, place_type, better, tie) do
    Builder.region([{type, []}, {place_type, []}, {type, []}, {place_type, []}], fn [x, i, y, j] ->
      wins = op("or", [compare(x, better, y), nan?(x)])
      keeps_place = op("or", [wins, op("and", [compare(x, "EQ", y), compare(i, tie, j)])])
      [select(wins, x, y), select(keeps_place, i, j)]
    end)
  end

  defp reduce(x, name, axes), do: reduce(x, identity(name, x), combiner(name, x.type), axes)

  defp reduce(x, initial, region, axes) do
    op("reduce", [x, initial], dimensions: Enum.sort(axes || axes(x)), regions: [region])
  end

  # Element `i` of every window, counted in row-major order.
  defp window_elements(x, i, window, shape, opts) do
    starts =
      for {{size, dilation}, axis} <-
            window |> Enum.zip(opts[:window_dilations]) |> Enum.with_index() do
        passed =
          op("divide", [i, scalar_like(i, window |> Enum.drop(axis + 1) |> Enum.product())])

        op("multiply", [op("remainder", [passed, scalar_like(i, size)]), scalar_like(i, dilation)])
      end

    dynamic_slice(
      x,
      starts,
      Enum.zip_with(shape, opts[:strides], &((&1 - 1) * &2 + 1)),
      opts[:strides]
    )
  end

  defp reduce_window(x, name, window, opts) do
    op("reduce_window", [x, identity(name, x)],
      window_dimensions: window,
      window_strides: opts[:strides],
      window_dilations: opts[:window_dilations],
      padding: padding(opts[:padding]),
      regions: [combiner(name, x.type)]
    )
  end

  defp identity(name, x) when name in ["add", "or"], do: scalar_like(x, 0)
  defp identity(name, x) when name in ["multiply", "and"], do: scalar_like(x, 1)

  defp identity("maximum", x),
    do: Builder.constant(x.builder, {x.type, []}, Nx.Type.min_binary(x.type))

  defp identity("minimum", x),
    do: Builder.constant(x.builder, {x.type, []}, Nx.Type.max_binary(x.type))
end
