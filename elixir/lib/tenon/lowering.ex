defmodule Tenon.Lowering do
  @moduledoc false
  # From an `Nx.Defn.Expr` to StableHLO. This module walks the expression, and lowers control flow
  # and callbacks. The modules under it have a rule for each other op.
  #
  # A node has a value, or a list of them if it is a tuple. A truth value is a u8 in Nx, and is kept
  # as a predicate until some op needs the number.

  import Tenon.Lowering.Ops

  alias Nx.Defn.{Composite, Expr, Tree}
  alias Nx.Tensor, as: T
  alias Tenon.Callback
  alias Tenon.Lowering.{Elementwise, Indexing, LinAlg, Placement, Reduction}
  alias Tenon.Native.Builder

  # A scope is a function or a branch: its builder, its `parameters` by position, and the `values`
  # of the nodes lowered so far. It computes the nodes that have its `place` among their `places`.
  defstruct [:builder, :parameters, :place, :places, :opts, values: %{}, callbacks: %{}]

  @rules for module <- [Elementwise, Indexing, LinAlg, Reduction],
             op <- module.ops(),
             into: %{},
             do: {op, module}

  @take_predicates ~w(logical_and logical_or logical_xor select all any as_type)a ++
                     ~w(broadcast reshape squeeze transpose)a

  @type lowered :: %{
          text: String.t(),
          used: [non_neg_integer],
          callbacks: %{integer => Callback.t()}
        }

  @doc """
  `used` has the position of each parameter that the program takes.

  The options are `:precision`, and `:hooks`, the names that will be given a function.
  """
  @spec lower(Nx.Container.t(), keyword) :: lowered
  def lower(expr, opts) do
    builder = Builder.new()
    nodes = outer_nodes(expr, fn _id -> false end)
    used = nodes |> Map.new(&{hd(&1.data.args), array(&1)}) |> Enum.sort()
    parameters = Map.new(used, fn {i, array} -> {i, Builder.parameter(builder, array)} end)
    {results, scope} = inline(expr, builder, parameters, %__MODULE__{opts: opts})

    %{
      text: Builder.finish(builder, results),
      used: Enum.map(used, &elem(&1, 0)),
      callbacks: scope.callbacks
    }
  end

  ## Scopes

  # Lowers an expression that has parameters of its own.
  defp inline(expr, builder, parameters, outer) do
    own = [parameters: parameters, values: %{}, place: [], places: Placement.places(expr)]
    enter(expr, outer, [builder: builder] ++ own)
  end

  defp enter(expr, outer, changes) do
    {results, scope} = numbers(expr, struct!(outer, changes))
    {results, %{outer | callbacks: scope.callbacks}}
  end

  defp region(arrays, outer, fun) do
    builder = Builder.new()
    {results, outer} = fun.(builder, Enum.map(arrays, &Builder.parameter(builder, &1)), outer)
    Builder.finish(builder, results)
    {builder, outer}
  end

  defp function_region(expr, arrays, outer, finish) do
    region(arrays, outer, fn builder, parameters, outer ->
      {results, outer} = inline(expr, builder, by_position(parameters), outer)
      {Enum.map(results, finish), outer}
    end)
  end

  defp by_position(values), do: values |> Enum.with_index(&{&2, &1}) |> Map.new()

  # The nodes at which an expression leaves itself: parameters, and those whose id is `outer?`.
  defp outer_nodes(expr, outer?) do
    {_seen, found} = Composite.reduce(expr, {%{}, []}, &find_outer(&1, &2, outer?))
    Enum.reverse(found)
  end

  defp find_outer(%T{data: %Expr{id: id, op: op}} = node, {seen, found}, outer?) do
    cond do
      is_map_key(seen, id) or op in [:constant, :fun] ->
        {seen, found}

      op == :parameter or outer?.(id) ->
        {Map.put(seen, id, true), [node | found]}

      true ->
        acc = {Map.put(seen, id, true), found}
        node |> Tree.apply_args(:scope, acc, &{&1, find_outer(&1, &2, outer?)}) |> elem(1)
    end
  end

  defp find_outer(_options_of_a_block, acc, _outer?), do: acc

  ## Nodes

  defp value(%T{data: %Expr{id: id, op: op, args: args}} = node, scope) do
    case scope.values do
      %{^id => value} ->
        {value, scope}

      %{} ->
        {value, scope} = node(op, args, Nx.devectorize(node), scope)
        {value, %{scope | values: Map.put(scope.values, id, value)}}
    end
  end

  defp number(node, scope) do
    with {%{type: :pred} = value, scope} <- value(node, scope),
         do: {convert(value, node.type), scope}
  end

  defp numbers(container, scope) do
    {values, scope} = [container] |> Composite.flatten_list() |> Enum.map_reduce(scope, &number/2)
    {List.flatten(values), scope}
  end

  defp node(:parameter, [position], _out, scope),
    do: {Map.fetch!(scope.parameters, position), scope}

  defp node(:constant, [number], out, scope) do
    {scope.builder |> scalar(number, out.type) |> broadcast(Tuple.to_list(out.shape)), scope}
  end

  defp node(:tensor, [tensor], out, scope) do
    {Builder.constant(scope.builder, array(out), Nx.to_binary(tensor)), scope}
  end

  defp node(:metadata, [%T{} = inner, _], _out, scope), do: value(inner, scope)
  defp node(:metadata, [tuple, _], _out, scope), do: numbers(tuple, scope)

  defp node(:elem, [tuple, position], _out, scope) do
    {values, scope} = value(tuple, scope)
    {Enum.fetch!(values, position), scope}
  end

  defp node(:fun, [parameters, body, _mfa], out, scope) do
    function_region(body, Enum.map(parameters, &array/1), scope, &convert(&1, out.type))
  end

  defp node(:block, [struct, args, default, _fun], out, scope) do
    {operands, scope} = args |> Enum.reject(&is_list/1) |> Enum.map_reduce(scope, &number/2)
    outs = Composite.flatten_list([default])
    arrays = Enum.map(outs, &array/1)

    if results =
         LinAlg.block(struct, operands, arrays) || Reduction.block(struct, operands, arrays) do
      {results |> Enum.zip_with(outs, &convert(&1, &2.type)) |> like(out), scope}
    else
      {results, inner} =
        inline(default, scope.builder, by_position(operands), within(scope, struct))

      {like(results, out), %{scope | callbacks: inner.callbacks}}
    end
  end

  defp node(:while, [initial, _parameters, condition, body], out, scope) do
    {state, scope} = numbers(initial, scope)
    arrays = Enum.map(state, &array/1)
    {condition, scope} = function_region(condition, arrays, scope, &truth/1)
    {body, scope} = function_region(body, arrays, scope, & &1)

    results =
      Builder.ops(scope.builder, "while", state, regions: [condition, body], results: arrays)

    {like(results, out), scope}
  end

  # A region captures nothing, so what the branches share with this scope is passed to both.
  defp node(:cond, _args, out, scope) do
    {predicate, on_true, on_false} = Placement.split(out)
    {predicate, scope} = value(predicate, scope)
    outer? = &(is_map_key(scope.values, &1) or scope.place in scope.places[&1])
    shared = outer_nodes({on_true, on_false}, outer?)
    {values, scope} = Enum.map_reduce(shared, scope, &value/2)
    operands = List.flatten(values)

    {regions, scope} =
      Enum.map_reduce([true: on_true, false: on_false], scope, fn {side, branch}, scope ->
        region(Enum.map(operands, &array/1), scope, fn builder, parameters, scope ->
          enter(branch, scope,
            builder: builder,
            values: bind(shared, values, parameters),
            place: scope.place ++ [{out.data.id, side}]
          )
        end)
      end)

    arrays = [on_true] |> Composite.flatten_list() |> Enum.map(&array/1)
    operands = [truth(predicate) | operands]

    {like(Builder.ops(scope.builder, "if", operands, regions: regions, results: arrays), out),
     scope}
  end

  defp node(:hook, [passed, spec, _template, _ref], out, scope) do
    {results, scope} = numbers(passed, scope)
    {like(results, out), hook(spec, passed, scope)}
  end

  defp node(:runtime_call, [input, fun, output, opts], out, scope) do
    callback = %Callback{fun: &fun.(&1, opts), input: Nx.to_template(input), output: output}
    {{channel, token}, scope} = send_all(input, callback, scope)

    {results, _token} =
      Enum.map_reduce(Composite.flatten_list([output]), token, fn leaf, token ->
        [result, token] = transfer("recv", [token], channel, [array(leaf)])
        {result, token}
      end)

    {like(results, out), scope}
  end

  defp node(op, _args, out, scope) do
    module = @rules[op] || raise ArgumentError, "Tenon cannot compile Nx's #{inspect(op)}"
    {args, scope} = Tree.apply_args(out, :scope, scope, &operand(op, &1, &2))
    context = %{builder: scope.builder, precision: scope.opts[:precision] || :default}
    {module.lower(op, args, array(out), context), scope}
  end

  defp operand(op, node, scope) when op in @take_predicates, do: value(node, scope)
  defp operand(_op, node, scope), do: number(node, scope)

  defp like(values, %T{type: {:tuple, _}}), do: values
  defp like([value], _out), do: value

  # The algorithms that Nx writes for linear algebra do not survive tf32.
  defp within(scope, %module{}) do
    case Module.split(module) do
      ["Nx", "Block", "LinAlg", _] ->
        %{scope | opts: Keyword.put(scope.opts, :precision, :highest)}

      _ ->
        scope
    end
  end

  defp bind([], [], []), do: %{}

  defp bind([node | nodes], [value | values], parameters) do
    {own, parameters} = Enum.split(parameters, length(List.wrap(value)))
    Map.put(bind(nodes, values, parameters), node.data.id, like(own, node))
  end

  ## Callbacks

  defp hook({:token_hook, hooked, spec}, _passed, scope), do: hook(spec, hooked, scope)
  defp hook({:fn, fun}, hooked, scope), do: hook({:named, nil, fun}, hooked, scope)

  # What a hook without a function is given may itself hold hooks, so it is lowered all the same.
  defp hook({:named, name, fun}, hooked, scope) do
    if fun || name in Keyword.get(scope.opts, :hooks, []) do
      callback = %Callback{name: name, fun: fun, input: Nx.to_template(hooked)}
      hooked |> send_all(callback, scope) |> elem(1)
    else
      hooked |> numbers(scope) |> elem(1)
    end
  end

  # Tenon keeps transfers in the order in which they are added, so each callback starts a new token.
  defp send_all(container, callback, scope) do
    {values, scope} = numbers(container, scope)
    channel = map_size(scope.callbacks) + 1
    [token] = Builder.ops(scope.builder, "after_all", [], results: [{:token, []}])
    token = Enum.reduce(values, token, &hd(transfer("send", [&1, &2], channel, [])))
    {{channel, token}, put_in(scope.callbacks[channel], callback)}
  end

  defp transfer(name, [%{builder: builder} | _] = operands, channel, arrays) do
    Builder.ops(builder, name, operands,
      channel_handle:
        {:channel_handle, handle: channel, type: if(name == "send", do: 2, else: 3)},
      is_host_transfer: true,
      results: arrays ++ [{:token, []}]
    )
  end
end
