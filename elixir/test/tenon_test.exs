defmodule TenonTest do
  use ExUnit.Case, async: true

  import Nx.Defn
  import Nx.Testing

  @two [backend: :cpu, device_count: 2]

  defn collatz(n) do
    {_, steps} =
      while {n, steps = 0}, n != 1 do
        {if(rem(n, 2) == 0, do: div(n, 2), else: 3 * n + 1), steps + 1}
      end

    steps
  end

  defn classify(x, y) do
    shared = x * y

    cond do
      x < 0 -> {shared, hook(y, :negative)}
      x == 0 -> {y, hook(y, :zero)}
      true -> if y > 0, do: {shared + 1, x}, else: {x, shared}
    end
  end

  defn two_of_three(x) do
    y = hook(Nx.sin(x), :shared)

    cond do
      x < 0 -> y
      x == 0 -> y + 1
      true -> Nx.cos(x)
    end
  end

  defn in_turn(x) do
    y = if x < 0, do: hook(-x, :negative), else: x
    z = hook(y * y, :shared)
    if(y > 1, do: z, else: y) + if(y > 2, do: z, else: y)
  end

  defn(both_sides(x), do: x |> Nx.sin() |> then(&if(x > 0, do: &1 + 1, else: &1 * 2)))

  defn count(n) do
    while {i = 0, n}, i < n do
      {hook(%{i: i, square: Nx.as_type(i * i, :f32)}, :step).i + 1, n}
    end
  end

  defn(ask(x, opts \\ []), do: Nx.runtime_call({x, x}, x + 1, opts, &answer/2))

  def answer(x, opts), do: opts[:fun].(x)

  defp reporting(names) do
    test = self()
    [hooks: Map.new(names, fn name -> {name, &send(test, {name, &1})} end)]
  end

  test "loops hold branches" do
    assert Nx.to_number(collatz(27)) == 111

    assert_equal(
      collatz(Nx.vectorize(Nx.tensor([1, 6, 7]), :n)),
      Nx.vectorize(Nx.tensor([0, 8, 16]), :n)
    )
  end

  test "only the branch that is taken calls its hook" do
    fun = Tenon.jit(&classify/2, reporting([:negative, :zero]))
    numbers = &(&1 |> Tuple.to_list() |> Enum.map(fn x -> Nx.to_number(x) end))
    assert numbers.(fun.(2, 3)) == [7, 2]
    assert numbers.(fun.(2, -3)) == [2, -6]
    refute_received _
    assert numbers.(fun.(0, 5)) == [5, 5]
    assert_received {:zero, _}
    refute_received _
  end

  test "what some branches share is computed only on the way to them" do
    fun = Tenon.jit(&two_of_three/1, reporting([:shared]))
    assert Nx.to_number(fun.(0.0)) == 1.0
    assert_received {:shared, _}
    assert_all_close(fun.(1.0), :math.cos(1))
    refute_received _
  end

  test "a branch stays a branch when later conds depend on it, and they share their work" do
    fun = Tenon.jit(&in_turn/1, reporting([:negative, :shared]))
    assert Nx.to_number(fun.(3)) == 18
    assert_received {:shared, _}
    refute_received _
    assert Nx.to_number(fun.(-2)) == 6
    assert_received {:negative, _}
  end

  test "what both sides need is written once" do
    text = Tenon.to_stablehlo(&both_sides/1, [1.0])
    assert [_, _] = String.split(text, "stablehlo.sine")
  end

  test "a loop's hooks come in order, and may use the device" do
    test = self()

    step =
      &send(test, &1.square |> Nx.backend_copy(Tenon.Backend) |> Nx.add(&1.i) |> Nx.to_number())

    Tenon.jit(&count/1, hooks: %{step: step}).(4)
    assert Process.info(self(), :messages) == {:messages, [0.0, 2.0, 6.0, 12.0]}
    assert {_, _} = count(4)
  end

  test "a hook that raises stops the run, and leaves no message behind" do
    fun = Tenon.jit(&count/1, hooks: %{step: fn _ -> raise "enough" end})
    assert_raise RuntimeError, "enough", fn -> fun.(2_000_000_000) end
    refute_received _
  end

  test "a runtime call answers, with tensors that match" do
    assert {three, six} = ask(2, fun: &{&1, Nx.multiply(&1, Nx.tensor(2))})
    assert {Nx.to_number(three), Nx.to_number(six)} == {3, 6}

    assert_raise RuntimeError, ~r/match the given output/, fn ->
      ask(2, fun: &{&1, Nx.sin(&1)})
    end
  end

  test "a runtime call that would wait for its own device raises" do
    fun = &{&1, &1 |> Nx.backend_copy(Tenon.Backend) |> Nx.negate()}
    assert_raise Tenon.Error, ~r/cannot use the device/, fn -> ask(2, fun: fun) end
  end

  test "so does a hook in the same program" do
    hook = &(&1 |> Nx.backend_copy(Tenon.Backend) |> Nx.to_number())
    fun = Tenon.jit(&ask(Nx.Defn.Kernel.hook(&1, hook), fun: fn x -> {x, x} end))
    assert_raise Tenon.Error, ~r/cannot use the device/, fn -> fun.(2) end
  end

  test "an argument that is not used is not read" do
    gone = Nx.tensor([1, 2])
    assert Nx.backend_deallocate(gone) == :ok
    assert Nx.backend_deallocate(gone) == :already_deallocated
    assert Nx.to_number(Tenon.jit(fn _, y -> y end).(gone, 5)) == 5
    assert_raise Tenon.Error, ~r/deallocated/, fn -> Nx.negate(gone) end
  end

  test "bad options are refused" do
    assert_raise ArgumentError, ~r/:device below 2/, fn ->
      Tenon.jit(& &1, device: 2, settings: @two).(1)
    end

    assert_raise ArgumentError, ~r/:precision/, fn -> Tenon.jit(& &1, precision: :low).(1) end

    assert_raise Tenon.Error, ~r/no setting is called "colour"/, fn ->
      Tenon.devices(colour: :red)
    end
  end

  test "tensors move between devices and clients" do
    x = Nx.tensor([1, 2], backend: {Tenon.Backend, settings: @two})
    y = Nx.backend_copy(x, {Tenon.Backend, settings: @two, device: 1})
    sum = y |> Nx.add(x) |> Nx.add(Nx.tensor([10, 10]))
    assert {sum.data.device.id, Nx.to_list(sum)} == {1, [12, 14]}
    assert Nx.backend_transfer(y, {Tenon.Backend, settings: @two, device: 1}) == y
    assert y |> Nx.backend_transfer() |> Nx.to_list() == [1, 2]
    assert Nx.backend_deallocate(y) == :already_deallocated
  end

  test "a serving has a partition on each device" do
    test = self()

    build = fn opts ->
      send(test, {:partition, opts[:device]})
      Nx.Defn.jit(&Nx.multiply(&1, 2), opts)
    end

    serving = Nx.Serving.new(build, compiler: Tenon, settings: @two)
    start_supervised!({Nx.Serving, serving: serving, name: __MODULE__, partitions: true})
    assert_received {:partition, 0}
    assert_received {:partition, 1}

    run = &Nx.Serving.batched_run(__MODULE__, Nx.Batch.stack([Nx.tensor([&1])]))
    doubled = for {:ok, x} <- Task.async_stream(1..8, run, max_concurrency: 8), do: Nx.to_list(x)
    assert doubled == for(i <- 1..8, do: [[2 * i]])
  end

  test "inspecting a large tensor reads its start" do
    assert inspect(Nx.iota({3000, 2000}), limit: 3) =~ "[0, 1, 2, ...]"
  end

  test "a program is StableHLO" do
    text = Tenon.to_stablehlo(&Nx.dot/2, [Nx.template({2, 3}, :f32), Nx.template({3}, :f32)])
    assert text =~ "stablehlo.dot_general"
  end

  test "an Axon model trains" do
    x = Nx.f32([[0, 0], [0, 1], [1, 0], [1, 1]])
    y = Nx.f32([[0], [1], [1], [0]])

    model =
      Axon.input("x") |> Axon.dense(16, activation: :tanh) |> Axon.dense(1, activation: :sigmoid)

    state =
      model
      |> Axon.Loop.trainer(:binary_cross_entropy, Polaris.Optimizers.adam(learning_rate: 0.05),
        log: 0,
        seed: 1
      )
      |> Axon.Loop.run(List.duplicate({x, y}, 300), Axon.ModelState.empty(), compiler: Tenon)

    assert_all_close(Axon.predict(model, state, x, compiler: Tenon), y, atol: 0.02)
  end
end
