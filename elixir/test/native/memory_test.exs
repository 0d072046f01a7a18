defmodule Tenon.Native.MemoryTest do
  # Each test has a limit, and so a client, of its own.
  use ExUnit.Case

  alias Tenon.Native.{Buffer, Builder, Device, Executable}

  @u8 {:u, 8}
  @mib 1024 * 1024

  defp open(settings), do: Device.fetch!(settings: [backend: :cpu, log: :off] ++ settings)

  defp filled(byte, size, device),
    do: Buffer.upload(:binary.copy(<<byte>>, size), @u8, {size}, device)

  defp doubling(size, device) do
    builder = Builder.new()
    x = Builder.parameter(builder, {@u8, [size]})
    program = builder |> Builder.finish([Builder.op("add", [x, x])]) |> Executable.compile(device)
    &hd(Executable.run(program, [&1]))
  end

  defp eventually(check, tries \\ 1000) do
    check.() or (tries > 0 and Process.sleep(10) == :ok and eventually(check, tries - 1))
  end

  test "buffers of eight times the limit are held, and right" do
    device = open(memory_limit: "8M")
    double = doubling(@mib, device)
    buffers = for i <- 1..64, do: double.(filled(i, @mib, device))

    for {buffer, i} <- Enum.with_index(buffers, 1) do
      assert Buffer.download(double.(buffer), @u8) == :binary.copy(<<4 * i>>, @mib)
    end

    assert Device.describe(device).spilled_bytes >= 56 * @mib
    assert Enum.all?(buffers, &(Buffer.deallocate(&1) == :ok))
  end

  # With spilling off, garbage that was not collected in time would raise.
  test "100,000 dropped results are collected" do
    device = open(memory_limit: "8M", spill: :off)
    {double, x} = {doubling(4096, device), filled(3, 4096, device)}
    last = Enum.reduce(1..100_000, nil, fn _, _ -> double.(x) end)
    assert Buffer.download(last, @u8) == :binary.copy(<<6>>, 4096)
  end

  test "an idle process's garbage is collected before anything spills" do
    device = open(memory_limit: "9M")
    agent = start_supervised!({Agent, fn -> for _ <- 1..6, do: filled(0, @mib, device) end})
    Agent.update(agent, fn _ -> nil end)
    kept = for i <- 1..6, do: filled(i, @mib, device)
    assert Device.describe(device).spilled_bytes == 0
    assert Device.describe(device).used_bytes < 7 * @mib
    assert Enum.all?(kept, &(Buffer.deallocate(&1) == :ok))
  end

  test "a killed process frees what it held" do
    {device, test} = {open(memory_limit: "10M"), self()}

    pid =
      spawn(fn ->
        buffer = filled(1, @mib, device)
        send(test, :holding)
        receive do: (:never -> buffer)
      end)

    assert_receive :holding, 10_000
    assert Device.describe(device).used_bytes >= @mib
    Process.exit(pid, :kill)
    assert eventually(fn -> Device.describe(device).used_bytes == 0 end)
  end

  test "running out raises, and the device goes on" do
    device = open(memory_limit: "4M", spill: :off)

    error =
      assert_raise Tenon.Error, ~r/TENON_MEMORY_LIMIT/, fn -> filled(0, 5 * @mib, device) end

    assert error.reason == :out_of_memory
    {double, x} = {doubling(3 * @mib, device), filled(1, 3 * @mib, device)}
    assert_raise Tenon.Error, ~r/out of memory/, fn -> double.(x) end
    assert Buffer.download(x, @u8) == :binary.copy(<<1>>, 3 * @mib)
  end
end
