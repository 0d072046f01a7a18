defmodule Tenon.Native.ExecutableTest do
  use ExUnit.Case

  alias Tenon.Native.{Buffer, Builder, Cache, Device, Executable}

  @s32 {:s, 32}

  setup do: %{device: Device.fetch!([])}

  defp compile(arrays, device, fun) do
    builder = Builder.new()
    result = fun.(Enum.map(arrays, &Builder.parameter(builder, &1)))
    builder |> Builder.finish([result]) |> Executable.compile(device)
  end

  # Sends its argument, and returns what it receives.
  defp echo(device) do
    compile([{@s32, []}], device, fn [%{builder: builder} = x] ->
      opts = [channel_handle: {:channel_handle, handle: 7, type: 2}, is_host_transfer: true]
      [token] = Builder.ops(builder, "after_all", [], results: [{:token, []}])
      token = Builder.op("send", [x, token], [results: [{:token, []}]] ++ opts)
      hd(Builder.ops(builder, "recv", [token], [results: [{@s32, []}, {:token, []}]] ++ opts))
    end)
  end

  defp doubling({:send, 7, <<x::32-native>>}, nil), do: 2 * x
  defp doubling({:receive, 7}, x), do: {<<x::32-native>>, nil}

  test "a program takes buffers and binaries", %{device: device} do
    add = compile([{{:s, 4}, [3]}, {{:s, 4}, []}], device, &Builder.op("add", &1))

    [sum] =
      Executable.run(add, [Buffer.upload(<<1::4, -3::4, 7::4>>, {:s, 4}, {3}, device), <<1>>])

    assert Buffer.download(sum, {:s, 4}) == <<2::4, -2::4, -8::4>>
  end

  test "mistakes raise with Tenon's message", %{device: device} do
    assert_raise Tenon.Error, ~r/does not broadcast/, fn ->
      compile([{@s32, [2]}, {@s32, [3]}], device, &Builder.op("add", &1))
    end

    negate = compile([{@s32, [2]}], device, &Builder.op("negate", &1))
    byte = Buffer.upload(<<1>>, {:u, 8}, {}, device)
    assert_raise Tenon.Error, ~r/wrong type/, fn -> Executable.run(negate, [byte]) end
    assert_raise Tenon.Error, ~r/size does not match/, fn -> Executable.run(negate, [<<1>>]) end
    assert_raise Tenon.Error, ~r/an argument for each/, fn -> Executable.run(negate, []) end
    assert_raise Tenon.Error, fn -> Executable.compile("nonsense", device) end
    assert Buffer.deallocate(byte) == :ok
    assert_raise Tenon.Error, ~r/deallocated/, fn -> Buffer.download(byte, {:u, 8}) end
  end

  test "a run's transfers are answered", %{device: device} do
    [result] = Executable.run(echo(device), [<<21::32-native>>], nil, &doubling/2)
    assert Buffer.download(result, @s32) == <<42::32-native>>
  end

  test "the device goes on when the process that it waits for is killed", %{device: device} do
    {program, test} = {echo(device), self()}

    stall = fn _, _ ->
      send(test, :stalled)
      Process.sleep(:infinity)
    end

    pid = spawn(fn -> Executable.run(program, [<<1::32>>], nil, stall) end)
    assert_receive :stalled, 10_000
    Process.exit(pid, :kill)
    [result] = Executable.run(program, [<<4::32-native>>], nil, &doubling/2)
    assert Buffer.download(result, @s32) == <<8::32-native>>
  end

  test "a hundred processes wait for a device, and hold up no scheduler", %{device: device} do
    schedulers = :erlang.system_flag(:schedulers_online, 1)
    on_exit(fn -> :erlang.system_flag(:schedulers_online, schedulers) end)
    {negate, test} = {compile([{@s32, []}], device, &Builder.op("negate", &1)), self()}

    hold = fn
      {:send, _, _}, nil ->
        nil

      {:receive, _}, nil ->
        send(test, :holding)
        receive do: (:release -> {<<0::32>>, nil})
    end

    holder = Task.async(fn -> Executable.run(echo(device), [<<0::32>>], nil, hold) end)
    assert_receive :holding, 10_000

    tasks =
      for i <- 1..100 do
        Task.async(fn ->
          [result] = Executable.run(negate, [<<i::32-native>>])
          send(test, :queued)
          Buffer.download(result, @s32)
        end)
      end

    for _ <- tasks, do: assert_receive(:queued, 10_000)
    assert Enum.all?(Task.yield_many(tasks, 20), &match?({_, nil}, &1))
    assert File.exists?(__ENV__.file), "files are read on the dirty schedulers"
    send(holder.pid, :release)
    assert Task.await_many(tasks) == for(i <- 1..100, do: <<-i::32-native>>)
    Task.await(holder)
  end

  test "a value is computed once, by the next process if the first is killed" do
    {key, test} = {make_ref(), self()}

    compute = fn ->
      send(test, {:computing, self()})
      receive do: (value -> value)
    end

    first = spawn(fn -> Cache.fetch(key, compute) end)
    assert_receive {:computing, ^first}, 10_000
    others = for _ <- 1..5, do: Task.async(fn -> Cache.fetch(key, compute) end)
    Process.exit(first, :kill)
    assert_receive {:computing, second}, 10_000
    send(second, :value)
    assert Task.await_many(others) == List.duplicate(:value, 5)
  end

  test "the cache drops what has been idle longest" do
    [idle, busy] = for _ <- 1..2, do: tap(make_ref(), &Cache.fetch(&1, fn -> :first end))

    for i <- 1..5000 do
      Cache.fetch({idle, i}, fn -> i end)
      assert Cache.fetch(busy, fn -> :second end) == :first
    end

    assert Cache.fetch(idle, fn -> :second end) == :second
  end
end
