defmodule Tenon.Lowering.Placement do
  @moduledoc false
  # Decides in which branch each node of a function's expression is computed, since an expression
  # says only what uses it.
  #
  # A node goes as deep into branches as its users allow. It stays outside a `cond` if both sides
  # are sure to need it, or if another `cond` may, so no run computes it twice. Otherwise each side
  # that may need it has a copy. `Nx.Defn.Tree.scope_ids/1` would also pull out of its branch
  # whatever a later `cond` depends on, such as a decoder's cached keys.

  alias Nx.Defn.{Composite, Expr, Tree}
  alias Nx.Tensor, as: T

  @typedoc "The branches that lead to a place, outermost first."
  @type place :: [{cond_id :: term, side :: boolean}]

  @doc "The places of each node, by its id."
  @spec places(Nx.Container.t()) :: %{term => [place]}
  def places(expr) do
    results = uses(expr, [])
    {_seen, users_first} = Enum.reduce(results, {%{}, []}, &visit/2)

    Enum.reduce(users_first, spread(results, [[]], %{}), fn {id, uses}, places ->
      spread(uses, places[id], places)
    end)
  end

  @doc "A `cond` as its first predicate and two sides. The other clauses are a `cond` of their own."
  @spec split(T.t()) :: {T.t(), Nx.Container.t(), Nx.Container.t()}
  def split(%T{data: %Expr{args: [[{predicate, on_true}], last]}}), do: {predicate, on_true, last}

  def split(%T{data: %Expr{args: [[{predicate, on_true} | clauses], last]} = data} = node) do
    {predicate, on_true, %{node | data: %{data | id: {:else, data.id}, args: [clauses, last]}}}
  end

  # A use is a node, and the branches between its user and it.
  defp uses(container, branches), do: Composite.reduce(container, [], &[{&1, branches} | &2])

  defp uses(%T{data: %Expr{op: :cond, id: id}} = node) do
    {predicate, on_true, on_false} = split(node)
    uses(predicate, []) ++ uses(on_true, [{id, true}]) ++ uses(on_false, [{id, false}])
  end

  defp uses(node) do
    {_, args} = Tree.apply_args(node, :scope, [], &{&1, [&1 | &2]})
    for %T{} = arg <- args, do: {arg, []}
  end

  defp visit({%T{data: %Expr{id: id}}, _}, {seen, _} = acc) when is_map_key(seen, id), do: acc

  defp visit({%T{data: %Expr{id: id}} = node, _}, {seen, order}) do
    uses = uses(node)
    {seen, order} = Enum.reduce(uses, {Map.put(seen, id, true), order}, &visit/2)
    {seen, [{id, uses} | order]}
  end

  defp spread(uses, user_places, places) do
    for {%T{data: %Expr{id: id}}, branches} <- uses, place <- user_places, reduce: places do
      places -> Map.put(places, id, add(Map.get(places, id, []), place ++ branches))
    end
  end

  defp add(places, place) do
    case Enum.find(places, &(not apart?(&1, place))) do
      nil -> [place | places]
      other -> places |> List.delete(other) |> add(common(other, place))
    end
  end

  # No run reaches both places, and some run that reaches their `cond` may reach neither.
  defp apart?([same | a], [same | b]), do: apart?(a, b)
  defp apart?([{id, _} | a], [{id, _} | b]), do: a != [] or b != []
  defp apart?(_, _), do: false

  defp common([same | a], [same | b]), do: [same | common(a, b)]
  defp common(_, _), do: []
end
